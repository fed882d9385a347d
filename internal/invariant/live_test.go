package invariant

import (
	"net/netip"
	"strings"
	"testing"
)

func TestLiveProcessesShareNothing(t *testing.T) {
	first := Process{Node: "n1", ID: "a", Name: "shop/db-0", Exclusive: true, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}, Volumes: []string{"shop/data-0"}}
	for want, second := range map[string]Process{
		"":                       {Node: "n2", ID: "b", Name: first.Name},
		"the instance shop/db-0": {Node: "n2", ID: "a", Name: first.Name},
		"the right to run":       {Node: "n1", ID: "b", Name: first.Name, Exclusive: true},
		"the address 10.0.0.2":   {Node: "n2", ID: "b", Addresses: first.Addresses},
		"the volume shop/data-0": {Node: "n1", ID: "b", Volumes: first.Volumes},
	} {
		if got := CheckLive([]Process{first, second}); len(got) != min(len(want), 1) || want != "" && !strings.Contains(got[0].Detail, want) {
			t.Errorf("got %v, want %q", got, want)
		}
	}
}
