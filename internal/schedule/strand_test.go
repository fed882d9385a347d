package schedule

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
)

func gpuMachine(name string, cores int64, models ...string) Node {
	n := Node{Name: name, State: api.NodeUp, Capacity: Resources{CPU: cores * 1000}}
	for i, model := range models {
		n.Devices = append(n.Devices, api.Device{Name: fmt.Sprint("gpu", i), Kind: api.KindGPU, Model: model})
	}
	return n
}

// gpuTask is pending if place is empty, and else runs on that node's devices.
func gpuTask(cores, milli int64, models []string, place ...string) Task {
	t := Task{Request: &Request{Tenant: api.DefaultTenant, Partition: api.DefaultPartition, Pack: true, Needs: Resources{CPU: cores * 1000, GPU: milli}}}
	if milli > 0 {
		t.Request.Devices = []DeviceNeed{{Kind: api.KindGPU, Milli: milli, Models: models}}
	}
	for i, name := range place {
		if i == 0 {
			t.Node = name
		} else {
			t.Devices = append(t.Devices, api.Grant{Name: name, Milli: min(milli, whole)})
		}
	}
	return t
}

// In each case best fit, which takes the fullest node and device, would choose otherwise.
func TestGPUsAreKeptUsable(t *testing.T) {
	for _, test := range []struct {
		name  string
		nodes []Node
		tasks []Task
		want  string
	}{
		{
			"a part leaves a rest that the mix can use", []Node{gpuMachine("n", 64, "T4", "T4", "T4")},
			[]Task{gpuTask(1, 500, nil, "n", "gpu0"), gpuTask(1, 300, nil, "n", "gpu1"), gpuTask(1, 200, nil)}, "n [{gpu1 200}]",
		},
		{
			"a scarce model is left to those who name it", []Node{gpuMachine("rare", 8, "A100", "A100"), gpuMachine("plain", 64, "T4", "T4", "T4", "T4")},
			[]Task{gpuTask(1, 1000, []string{"a100"}, "rare", "gpu0"), gpuTask(1, 1000, []string{"T4"}, "plain", "gpu0"), gpuTask(1, 1000, nil)}, "plain [{gpu1 1000}]",
		},
		{
			"and so inside a node", []Node{gpuMachine("n", 64, "A100", "A100", "T4")},
			[]Task{gpuTask(1, 1000, []string{"A100"}, "n", "gpu0"), gpuTask(1, 1000, nil)}, "n [{gpu2 1000}]",
		},
		{
			"GPUs keep the CPU that all of them will need", []Node{gpuMachine("lean", 16, "T4", "T4", "T4", "T4"), gpuMachine("rich", 64, "T4", "T4", "T4", "T4", "T4")},
			[]Task{gpuTask(4, 1000, nil, "rich", "gpu0"), gpuTask(1, 0, nil, "lean"), gpuTask(8, 0, nil)}, "rich []",
		},
		{
			"a pair stays whole", []Node{gpuMachine("two", 64, "T4", "T4"), gpuMachine("five", 64, "T4", "T4", "T4", "T4", "T4")},
			[]Task{gpuTask(1, 2000, nil, "five", "gpu0", "gpu1"), gpuTask(1, 0, nil, "two"), gpuTask(1, 1000, nil)}, "five [{gpu2 1000}]",
		},
	} {
		c := New()
		for _, n := range test.nodes {
			c.SetNode(n)
		}
		for i, task := range test.tasks {
			task.ID = fmt.Sprint(i)
			c.Put(task)
		}
		got := "nowhere"
		for _, started := range c.Pass(time.Unix(0, 0), 1).Started {
			got = fmt.Sprint(started.Node, " ", started.Devices)
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestTheForecastIsBoundedAndHasNoHistory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var requests []*Request
	for range 5000 {
		requests = append(requests, gpuTask(1+random.Int64N(32), 1+random.Int64N(whole), [][]string{nil, {"T4"}}[random.IntN(2)]).Request)
	}
	lived, rebuilt := New(), New()
	old, young := lived.partition(api.DefaultPartition), rebuilt.partition(api.DefaultPartition)
	lived.SetNode(gpuMachine("n", 64, "A100"))
	for _, r := range requests {
		old.mix.add(r, 1)
	}
	old.mix.refresh(old)
	for _, r := range requests[3000:] {
		old.mix.add(r, -1)
	}
	old.mix.refresh(old)
	for _, at := range random.Perm(3000) {
		young.mix.add(requests[at], 1)
	}
	for _, c := range []*Cluster{lived, rebuilt} {
		c.SetNode(gpuMachine("n", 64, "T4"))
	}
	old.mix.refresh(old)
	young.mix.refresh(young)
	if old.mix.layout = young.mix.layout; !reflect.DeepEqual(old.mix, young.mix) {
		t.Error("a rebuilt cluster has another forecast")
	}
	var shapes int
	var weight, milli int64
	for _, f := range young.mix.families {
		shapes, weight, milli = shapes+len(f.shapes), weight+f.weight, milli+f.weight*f.milli
	}
	if mean := milli / certain; shapes > mostShapes || weight != certain || mean < 475 || mean > 525 {
		t.Errorf("the forecast has %d shapes of weight %d, which ask for %d thousandths on average", shapes, weight, mean)
	}
}
