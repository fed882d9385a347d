package cli

import (
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func TestARemovedNodeThatMayStillServeIsNamed(t *testing.T) {
	for _, c := range []struct {
		state   api.NodeState
		options client.RemoveOptions
		want    bool
	}{
		{api.NodeDown, client.RemoveOptions{Force: true}, true},
		{api.NodeSuspect, client.RemoveOptions{}, true},
		{api.NodeDown, client.RemoveOptions{PoweredOff: true}, false},
		{api.NodeUp, client.RemoveOptions{Force: true}, false},
	} {
		nodes := []api.Node{{Name: "n1", State: api.NodeDown}, {Name: "n2", Role: api.RoleNode, State: c.state}}
		if remarks := strings.Join(aftermathOf("n2", nodes, c.options), "\n"); strings.Contains(remarks, "n2 was not told") != c.want {
			t.Errorf("removing a node that is %s with %+v says %q", c.state, c.options, remarks)
		}
	}
}
