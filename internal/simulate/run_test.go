package simulate_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/simulate"
)

// expected is what a scenario in testdata says of its own result. What it leaves out may be anything.
type expected struct {
	AnyOrder  bool                `yaml:"x-any-order"`
	Elapsed   string              `yaml:"x-elapsed"`
	Allocated *simulate.Allocated `yaml:"x-allocated"`
	Rows      map[string]struct {
		Running, Pending, Finished, Evicted, Lost *int
		Nodes                                     []string
		// Reason is a part of the text.
		Reason string
	} `yaml:"x-want"`
}

func (e expected) check(t *testing.T, scenario api.Scenario) {
	t.Helper()
	result, err := simulate.Run(scenario)
	must(t, err)
	differs := func(want *int, got int) bool { return want != nil && *want != got }
	for _, got := range result.Work {
		if want, listed := e.Rows[got.Name]; !listed || differs(want.Running, got.Running) || differs(want.Pending, got.Pending) || differs(want.Finished, got.Finished) ||
			differs(want.Evicted, got.Evicted) || differs(want.Lost, got.Lost) || want.Nodes != nil && !slices.Equal(want.Nodes, got.Nodes) || !strings.Contains(got.Reason, want.Reason) {
			t.Errorf("not as x-want says: %+v", got)
		}
	}
	if len(result.Work) != len(e.Rows) || e.Elapsed != "" && e.Elapsed != result.Elapsed.String() || e.Allocated != nil && *e.Allocated != result.Allocated {
		t.Errorf("not as the file says: %d rows after %s, with %+v allocated", len(result.Work), result.Elapsed, result.Allocated)
	}
}

func permutations[T any](items []T) (all [][]T) {
	if len(items) <= 1 {
		return [][]T{slices.Clone(items)}
	}
	for i := range items {
		for _, rest := range permutations(slices.Concat(items[:i], items[i+1:])) {
			all = append(all, append(rest, items[i]))
		}
	}
	return all
}

func TestScenarios(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*/*.yaml")
	if len(paths) == 0 {
		t.Fatal("testdata holds no scenarios")
	}
	for _, path := range paths {
		t.Run(strings.TrimPrefix(path, "testdata/"), func(t *testing.T) {
			text, err := os.ReadFile(path)
			must(t, err)
			scenario, err := blueprint.ReadScenario(bytes.NewReader(text), path, api.Scenario{})
			must(t, err)
			var want expected
			must(t, yaml.Unmarshal(text, &want))
			if want.check(t, scenario); !want.AnyOrder {
				return
			}
			for _, nodes := range permutations(scenario.Nodes) {
				for _, work := range permutations(scenario.Work) {
					for _, gap := range []time.Duration{0, time.Second, 10 * time.Minute} {
						scenario.Nodes, scenario.Work = nodes, slices.Clone(work)
						var names []string
						for i := range work {
							scenario.Work[i].At, names = api.Duration(time.Duration(i)*gap), append(names, work[i].Name)
						}
						t.Run(fmt.Sprint(strings.Join(names, ","), " every ", gap), func(t *testing.T) { want.check(t, scenario) })
					}
				}
			}
		})
	}
}

func TestTheExampleKeepsTheShopUp(t *testing.T) {
	file, err := os.Open("../../examples/scenario.yaml")
	must(t, err)
	defer file.Close()
	scenario, err := blueprint.ReadScenario(file, file.Name(), api.Scenario{})
	must(t, err)
	result, err := simulate.Run(scenario)
	must(t, err)
	if web := result.Work[len(result.Work)-1]; web.Running != 6 || web.Lost == 0 {
		t.Errorf("got %+v, want all 6 running again after a loss", web)
	}
}
