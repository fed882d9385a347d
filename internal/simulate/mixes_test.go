package simulate_test

import (
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/simulate"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openb(t testing.TB) (trace simulate.Trace) {
	dir := cmp.Or(os.Getenv("HOSTLER_OPENB"), "../../../shared/data/openb")
	nodes, err := os.ReadFile(filepath.Join(dir, "openb_node_list_gpu_node.csv"))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skipf("the openb trace is not in %s; name its directory in HOSTLER_OPENB", dir)
	}
	must(t, err)
	pods, err := os.ReadFile(filepath.Join(dir, "openb_pod_list_default.csv"))
	must(t, err)
	must(t, trace.ReadNodes(strings.NewReader(string(nodes)), "nodes"))
	must(t, trace.ReadPods(strings.NewReader(string(pods)), "pods"))
	return trace
}

// mixes derive other workloads from a trace.
var mixes = []struct {
	name   string
	derive func(simulate.Trace) simulate.Trace
}{
	{"as it is", func(t simulate.Trace) simulate.Trace { return t }},
	{"models", namingModels},
	{"multi-GPU", more(20, func(gpu int64) bool { return gpu > 1000 })},
	{"sharing", more(4, func(gpu int64) bool { return gpu > 0 && gpu < 1000 })},
	{"CPU-only", more(3, func(gpu int64) bool { return gpu == 0 })},
	{"all different", jittered},
}

// more makes the pods that ask for some amounts of GPU so many times as common.
func more(times int, chosen func(gpu int64) bool) func(simulate.Trace) simulate.Trace {
	return func(t simulate.Trace) simulate.Trace {
		added := slices.DeleteFunc(slices.Clone(t.Pods), func(pod simulate.Pod) bool { return !chosen(pod.Needs[schedule.GPU]) })
		t.Pods = slices.Concat(t.Pods, slices.Repeat(added, times-1))
		return t
	}
}

// namingModels has a third of the pods name the models of one or two random nodes, so small nodes' models are in demand.
func namingModels(t simulate.Trace) simulate.Trace {
	random := rand.New(rand.NewPCG(1, 1))
	t.Pods = slices.Clone(t.Pods)
	for i := 0; i < len(t.Pods); i += 3 {
		var models []string
		for range 1 + random.IntN(2) {
			models = append(models, t.Nodes[random.IntN(len(t.Nodes))].Devices[0].Model)
		}
		t.Pods[i].Models = strings.Join(models, "|")
	}
	return t
}

// jittered gives nearly every pod a shape of its own.
func jittered(t simulate.Trace) simulate.Trace {
	random := rand.New(rand.NewPCG(2, 2))
	t.Pods = slices.Clone(t.Pods)
	for i := range t.Pods {
		for r, amount := range t.Pods[i].Needs {
			if r != schedule.GPU || amount < 1000 {
				t.Pods[i].Needs[r] -= random.Int64N(amount/4 + 1)
			}
		}
	}
	return t
}

// bestFit returns the part of the GPUs that is allocated if each pod takes the node with least CPU and GPU left, and its fullest devices.
func bestFit(t simulate.Trace, arrivals []int) float64 {
	var largest schedule.Resources
	var total, used int64
	rooms, devices := make([]schedule.Resources, len(t.Nodes)), make([][]int64, len(t.Nodes))
	for i, node := range t.Nodes {
		rooms[i], devices[i] = node.Capacity, slices.Repeat([]int64{1000}, len(node.Devices))
		rooms[i][schedule.GPU] = 1000 * int64(len(node.Devices))
		total += rooms[i][schedule.GPU]
		for r := range largest {
			largest[r] = max(largest[r], rooms[i][r])
		}
	}
	size := func(n int) int64 {
		return rooms[n][schedule.CPU]*largest[schedule.GPU] + rooms[n][schedule.GPU]*largest[schedule.CPU]
	}
	for _, at := range arrivals {
		needs, models, best := t.Pods[at].Needs, strings.Split(t.Pods[at].Models, "|"), -1
		count, milli := int(needs[schedule.GPU]+999)/1000, min(needs[schedule.GPU], 1000)
		for n, free := range devices {
			if rooms[n][schedule.CPU] >= needs[schedule.CPU] && rooms[n][schedule.Memory] >= needs[schedule.Memory] && (best < 0 || size(n) < size(best)) &&
				(count == 0 || len(free) >= count && free[len(free)-count] >= milli && (models[0] == "" || slices.Contains(models, t.Nodes[n].Devices[0].Model))) {
				best = n
			}
		}
		if best < 0 {
			continue
		}
		first, _ := slices.BinarySearch(devices[best], milli)
		for i := range count {
			devices[best][first+i] -= milli
		}
		slices.Sort(devices[best])
		for r := range needs {
			rooms[best][r] -= needs[r]
		}
		used += needs[schedule.GPU]
	}
	return float64(used) / float64(total)
}

// means returns the percentages of the GPUs that the scheduler and best fit allocate at a demand of 130%, over the seeds from 1.
func means(t testing.TB, trace simulate.Trace, seeds uint64) (ours, best float64) {
	for seed := range seeds {
		arrivals, err := trace.Arrivals(1.3, seed+1)
		must(t, err)
		ours, best = ours+trace.Replay(arrivals).Allocated.GPU, best+bestFit(trace, arrivals)
	}
	return 100 * ours / float64(seeds), 100 * best / float64(seeds)
}
