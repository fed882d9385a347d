package simulate

import (
	"cmp"
	"maps"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

// nodeOf returns a node as the scheduler sees it.
func nodeOf(n api.ScenarioNode) schedule.Node {
	times := func(amount int64, ratio float64) int64 { return int64(float64(amount) * cmp.Or(ratio, 1)) }
	node := schedule.Node{
		Name: n.Name, Partition: n.Partition, State: cmp.Or(n.State, api.NodeUp), Devices: n.AllDevices(),
		Labels:   map[string]string{api.LabelArchitecture: n.Label(api.LabelArchitecture)},
		Capacity: schedule.Resources{times(api.MilliCPU(n.CPU), n.Overcommit.CPU), times(int64(n.Memory), n.Overcommit.Memory), int64(n.Disk)},
	}
	if maps.Copy(node.Labels, n.Labels); n.RebootAt > 0 {
		node.RebootAt = epoch.Add(n.RebootAt.Std())
	}
	return node
}
