package control

import (
	"fmt"
	"math"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
)

// upAfter is how long a service must have been too busy before it grows, which lets the work of a start pass.
const upAfter = 10 * time.Second

// A trend is the least change to a count that all readings since some time have asked for.
type trend struct {
	since    time.Time
	from, to int
}

// wantedCount returns how many instances would bring their use to the aim. Within a tenth of that, or with too little known, it is the present count.
func wantedCount(bounds api.Autoscale, count, measured int, shares float64) int {
	if measured == 0 || math.Abs(shares/float64(measured)/bounds.CPU-1) <= 0.1 {
		return count
	}
	// One that is still starting may take the load off the others, and one that is silent may be busy.
	needed := int(math.Ceil(shares / bounds.CPU))
	if needed < count && shares/float64(measured) > bounds.CPU {
		return count
	}
	return max(bounds.Min, min(needed, 2*count, bounds.Max))
}

// autoscale changes the count of a service that has been too busy, or too idle, for long enough. It leaves a rollout alone.
func (p *pass) autoscale(instances []*state.Instance) {
	service, key := &p.service, p.service.Key()
	last := p.c.trends[key]
	if delete(p.c.trends, key); service.Autoscale == nil || service.Deleting {
		return
	}
	p.due(time.Now().Add(link.MeasureEvery))
	measured, shares := 0, 0.0
	for _, instance := range instances {
		used, known := p.c.MeasureInstance(instance)
		switch {
		case instance.Stop || !instance.Ready():
		case !known || instance.Leaving:
			return
		default:
			measured, shares = measured+1, shares+used.CPU/state.Templates.Get(p.tx.View, instance.Template).Spec.CPU
		}
	}
	next, patience := trend{time.Now(), service.Count, wantedCount(*service.Autoscale, service.Count, measured, shares)}, upAfter
	switch same := last.from == next.from; {
	case next.to == next.from:
		return
	case same && next.to > next.from && last.to > last.from:
		next.since, next.to = last.since, min(next.to, last.to)
	case same && next.to < next.from && last.to < last.from:
		next.since, next.to = last.since, max(next.to, last.to)
	}
	if next.to < next.from {
		patience = service.Autoscale.DownAfter.Std()
	}
	if time.Since(next.since) < patience {
		p.c.trends[key] = next
		return
	}
	if service.Count = next.to; next.to > next.from {
		service.Arrival = now()
	}
	p.c.event(p.tx, api.EventServiceScaled, service.Tenant, service.Name(),
		fmt.Sprintf("goes from %d to %d instances, which use %.0f%% of their CPU", next.from, next.to, 100*shares/float64(measured)))
}
