//go:build linux

package agent

import (
	"time"

	"github.com/hostler/hostler/internal/cgroup"
	"github.com/hostler/hostler/internal/link"
)

// A gauge remembers how much CPU the instances of autoscaled services had used at its last reading.
type gauge struct {
	at    time.Time
	spent map[string]time.Duration
}

// read returns thousandths of a core by instance, or nil if it is not yet time.
func (g *gauge) read(a *Agent) map[string]int64 {
	elapsed := time.Since(g.at)
	if elapsed < link.MeasureEvery-link.BeatEvery/2 {
		return nil
	}
	groups := map[string]cgroup.Group{}
	a.mu.Lock()
	for id, w := range a.workers {
		if service := a.desired.Services[w.workload]; service != nil && service.Metered {
			groups[id] = w.instance.Cgroup
		}
	}
	a.mu.Unlock()
	usage, before := map[string]int64{}, g.spent
	g.at, g.spent = time.Now(), map[string]time.Duration{}
	for id, group := range groups {
		g.spent[id] = group.CPUTime()
		// A restart begins the count again.
		if was, known := before[id]; known && g.spent[id] >= was {
			usage[id] = int64(1000 * (g.spent[id] - was) / elapsed)
		}
	}
	return usage
}
