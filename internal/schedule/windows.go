package schedule

import (
	"cmp"
	"slices"
)

// A Rebooter is a node that needs a reboot window.
type Rebooter struct {
	Name string
	// Rack is empty for a node that shares none.
	Rack   string
	Server bool
	// Window is the one that it has, if any.
	Window string
}

// SpreadOverWindows returns a window, of at least one, for each node by name. A node that has one of them keeps it.
// The others get the one with the fewest of their rack, and of those the one with the fewest nodes.
func SpreadOverWindows(nodes []Rebooter, windows []string) map[string]string {
	type rackIn struct{ rack, window string }
	given, load, servers, racks := map[string]string{}, map[string]int{}, map[string]int{}, map[rackIn]int{}
	give := func(n Rebooter, window string) {
		given[n.Name] = window
		if load[window]++; n.Rack != "" {
			racks[rackIn{n.Rack, window}]++
		}
		if n.Server {
			servers[window]++
		}
	}
	var fresh []Rebooter
	for _, n := range nodes {
		if slices.Contains(windows, n.Window) {
			give(n, n.Window)
		} else {
			fresh = append(fresh, n)
		}
	}
	// Rack by rack, each goes round the windows from the emptiest, which keeps both counts even.
	slices.SortFunc(fresh, func(a, b Rebooter) int {
		return cmp.Or(cmp.Compare(b.Rack, a.Rack), falseFirst(!a.Server, !b.Server), cmp.Compare(a.Name, b.Name))
	})
	for _, n := range fresh {
		give(n, slices.MinFunc(windows, func(a, b string) int {
			order := cmp.Or(cmp.Compare(racks[rackIn{n.Rack, a}], racks[rackIn{n.Rack, b}]), cmp.Compare(load[a], load[b]))
			if order == 0 && n.Server {
				return cmp.Compare(servers[a], servers[b])
			}
			return order
		}))
	}
	return given
}
