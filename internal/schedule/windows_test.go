package schedule

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func drawRebooters(t *rapid.T, prefix string) (nodes []Rebooter) {
	for i, rack := range rapid.SliceOfN(rapid.SampledFrom([]string{"", "r1", "r2", "r3"}), 1, 30).Draw(t, "racks") {
		nodes = append(nodes, Rebooter{Name: fmt.Sprint(prefix, i), Rack: rack, Server: rapid.Bool().Draw(t, "server")})
	}
	return nodes
}

func TestWindowsAreEvenOverallAndInEachRack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, windows := drawRebooters(t, "n"), []string{"a", "b", "c", "d", "e"}[:rapid.IntRange(1, 5).Draw(t, "windows")]
		given := SpreadOverWindows(nodes, windows)
		for _, rack := range []string{"all", "r1", "r2", "r3"} {
			counts := make([]int, len(windows))
			for _, n := range nodes {
				if rack == "all" || n.Rack == rack {
					counts[slices.Index(windows, given[n.Name])]++
				}
			}
			if slices.Max(counts)-slices.Min(counts) > 1 {
				t.Fatalf("the windows have %v of %s", counts, rack)
			}
		}
		if again := SpreadOverWindows(rapid.Permutation(nodes).Draw(t, "order"), windows); !maps.Equal(again, given) {
			t.Fatalf("in another order: %v, not %v", again, given)
		}
	})
}

func TestANodeKeepsItsWindowWhenOthersComeAndGo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, windows := drawRebooters(t, "n"), []string{"a", "b", "c"}
		given := SpreadOverWindows(nodes, windows)
		nodes = slices.DeleteFunc(nodes, func(Rebooter) bool { return rapid.Bool().Draw(t, "goes") })
		for i := range nodes {
			nodes[i].Window = given[nodes[i].Name]
		}
		after := SpreadOverWindows(append(drawRebooters(t, "new"), nodes...), windows)
		for _, n := range nodes {
			if after[n.Name] != n.Window {
				t.Fatalf("%s has gone from %s to %s", n.Name, n.Window, after[n.Name])
			}
		}
	})
}

func TestANewcomerAvoidsItsRackBeforeTheCrowd(t *testing.T) {
	nodes := []Rebooter{{Name: "n1", Rack: "r1", Window: "a"}, {Name: "n2", Window: "b"}, {Name: "n3", Window: "b"}, {Name: "n4", Rack: "r1"}, {Name: "n5", Window: "gone"}}
	if given := SpreadOverWindows(nodes, []string{"a", "b"}); given["n4"] != "b" || given["n5"] != "a" {
		t.Fatal(given)
	}
}
