// Package simulate plays scenarios and traces through the production scheduler, with no cluster.
package simulate

import (
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

// epoch is when simulated time starts.
var epoch = time.Unix(0, 0)

// A Result is how things stand at the end.
type Result struct {
	Work      []Row     `json:"work"`
	Allocated Allocated `json:"allocated"`
	// Elapsed is simulated time, and PlacementsPerSecond is by the real clock.
	Elapsed             api.Duration `json:"elapsed"`
	Placements          int          `json:"placements"`
	PlacementsPerSecond float64      `json:"placements_per_second"`
}

// A Row is one workload, or one pod of a trace with its repeats.
type Row struct {
	Name     string `json:"name"`
	Tenant   string `json:"tenant"`
	Running  int    `json:"running"`
	Pending  int    `json:"pending"`
	Finished int    `json:"finished"`
	// Evicted counts the times that an instance gave way to other work, and Lost those that its node failed or rebooted.
	Evicted int `json:"evicted"`
	Lost    int `json:"lost"`
	// Nodes holds those on which it runs, in order.
	Nodes  []string `json:"nodes"`
	Reason string   `json:"reason"`
}

// Allocated is the part, from 0 to 1, that is in use of the nodes that are not down.
type Allocated struct {
	CPU    float64 `json:"cpu"`
	Memory float64 `json:"memory"`
	GPU    float64 `json:"gpu"`
}

func (r *Result) total(cluster *schedule.Cluster, partitions []string, took time.Duration) {
	part := func(resource int) float64 {
		var have, use int64
		for _, name := range partitions {
			_, capacity, used := cluster.Totals(name)
			have, use = have+capacity[resource], use+used[resource]
		}
		return min(float64(use)/float64(max(have, 1)), 1) // a node can hold more than it has, after a change to it
	}
	r.Allocated = Allocated{CPU: part(schedule.CPU), Memory: part(schedule.Memory), GPU: part(schedule.GPU)}
	r.PlacementsPerSecond = float64(r.Placements) / max(took, time.Microsecond).Seconds()
}
