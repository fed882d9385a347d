package schedule

import (
	"slices"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestOnlyATenantThatWaitsHasAStandingAndWarmTasksDoNotCount(t *testing.T) {
	c := New()
	c.SetNode(Node{Name: "n", State: api.NodeUp, Capacity: Resources{CPU: 4000}})
	put := func(id, tenant, node string, cores int64, warm bool) {
		c.Put(Task{ID: id, Node: node, Request: &Request{Tenant: tenant, Partition: api.DefaultPartition, Needs: Resources{CPU: cores * 1000}, Warm: warm}})
	}
	put("busy", "data", "n", 1, false)
	put("idle", "data", "n", 2, true)
	put("waiting", "data", "", 1, false)
	put("other", "web", "n", 1, false)
	if got, want := c.Standing("data"), []api.Use{{Partition: api.DefaultPartition, Dominant: 0.25, Fair: 0.5}}; !slices.Equal(got, want) {
		t.Errorf("data has %v, not %v", got, want)
	}
	if got := c.Standing("web"); got != nil {
		t.Errorf("web has %v", got)
	}
}
