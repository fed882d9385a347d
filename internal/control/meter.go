package control

import (
	"sync"
	"time"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
)

// A meter holds each node's last two readings. It is never stored.
type meter struct {
	mu       sync.Mutex
	readings map[string]reading
}

type reading struct {
	at             time.Time
	before, latest *link.Usage
}

// Use is what an instance or a machine has used between two readings: cores, bytes, and bytes a second.
type Use struct {
	CPU, Memory, In, Out float64
}

// Plus returns the sum of two.
func (u Use) Plus(other Use) Use {
	return Use{u.CPU + other.CPU, u.Memory + other.Memory, u.In + other.In, u.Out + other.Out}
}

// A Measurement is a Use, and the counters at its end.
type Measurement struct {
	Use
	Total link.Counters
}

// NodeMeasured takes a node's reading.
func (c *Controller) NodeMeasured(node string, usage *link.Usage) {
	c.meter.mu.Lock()
	defer c.meter.mu.Unlock()
	c.meter.readings[node] = reading{time.Now(), c.meter.readings[node].latest, usage}
}

func (m *meter) forget(node string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.readings, node)
}

// fresh returns a node's readings, if there are two of one link and they are recent.
func (m *meter) fresh(node string) (r reading, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r = m.readings[node]
	return r, r.before != nil && r.latest.Elapsed > 0 && time.Since(r.at) < 3*link.MeasureEvery
}

func (r reading) between(before, latest link.Counters) Measurement {
	// A link that is made again counts from zero.
	rate := func(grown int64) float64 { return float64(max(grown, 0)) / r.latest.Elapsed.Seconds() }
	return Measurement{Total: latest, Use: Use{
		CPU: rate(int64(latest.CPU-before.CPU)) / float64(time.Second), Memory: float64(latest.Memory),
		In: rate(latest.Received - before.Received), Out: rate(latest.Sent - before.Sent),
	}}
}

// MeasureInstance returns what an instance uses, if it has been running through its node's last two readings.
func (c *Controller) MeasureInstance(instance *state.Instance) (m Measurement, known bool) {
	r, ok := c.meter.fresh(instance.Node)
	if !ok || !instance.HoldsRoom() {
		return m, false
	}
	before, was := r.before.Instances[instance.ID]
	latest, is := r.latest.Instances[instance.ID]
	if !was || !is || latest.CPU < before.CPU { // a restart begins the count again
		return m, false
	}
	return r.between(before, latest), true
}

// A MachineMeasurement is what a node's whole machine uses, and what it has.
type MachineMeasurement struct {
	Measurement
	Cores, Bytes float64
}

// MeasureNode returns what a node's machine uses.
func (c *Controller) MeasureNode(name string) (m MachineMeasurement, known bool) {
	r, ok := c.meter.fresh(name)
	if !ok {
		return m, false
	}
	return MachineMeasurement{r.between(r.before.Machine, r.latest.Machine), float64(r.latest.Cores), float64(r.latest.Memory)}, true
}
