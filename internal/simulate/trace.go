package simulate

import (
	"io"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

// maxMebibytes is the memory of a node or a pod: 16Ti, so that the sum over the most nodes fits in an int64.
const maxMebibytes = 16 << 20

// A Trace is the nodes of a cluster, and the pods that it was asked to run.
type Trace struct {
	Nodes []schedule.Node
	Pods  []Pod
}

// A Pod is one request of a trace.
type Pod struct {
	Name  string
	Needs schedule.Resources
	// Models holds the acceptable models of GPU with | between them, or is empty if any will do.
	Models string
}

// ReadNodes reads the table of a trace's nodes. Errors call it name.
func (t *Trace) ReadNodes(input io.Reader, name string) error {
	lines, devices := map[string]int{}, 0
	return readTable(input, name, []string{"sn", "cpu_milli", "memory_mib", "gpu"}, func(r *record) {
		node := api.ScenarioNode{
			Name: r.text("sn"), CPU: float64(r.number("cpu_milli", 0, api.MaxNodeCPU*1000)) / 1000, Memory: api.Size(r.number("memory_mib", 0, maxMebibytes)) * api.MiB,
			GPU: int(r.number("gpu", 0, api.MaxNodeGPUs)), GPUModel: r.text("model"),
		}
		switch devices += node.GPU; {
		case node.Name == "":
			r.fail("sn is empty; give the node a name")
		case strings.EqualFold(node.Name, "total"):
			r.fail("this looks like the sum of the other rows; remove it, or give the node another name")
		case lines[node.Name] > 0:
			r.fail("the node %.80q was first given on line %d; remove one", node.Name, lines[node.Name])
		case len(lines) == api.MaxScenarioNodes || devices > api.MaxScenarioDevices:
			r.fail("this is over the limit of %d nodes and %d GPUs; use fewer", api.MaxScenarioNodes, api.MaxScenarioDevices)
		}
		lines[node.Name], t.Nodes = r.line, append(t.Nodes, nodeOf(node))
	})
}

// ReadPods reads the table of a trace's pods. Errors call it name.
func (t *Trace) ReadPods(input io.Reader, name string) error {
	return readTable(input, name, []string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}, func(r *record) {
		pod := Pod{Name: r.text("name"), Needs: schedule.Resources{r.number("cpu_milli", 0, api.MaxNodeCPU*1000), r.number("memory_mib", 0, maxMebibytes) * int64(api.MiB)}}
		count, milli := r.number("num_gpu", 0, api.MaxNodeGPUs), int64(0)
		if count > 0 || r.text("gpu_milli") != "" {
			milli = r.number("gpu_milli", min(count, 1), 1000)
		}
		if count > 1 && milli < 1000 {
			r.fail("gpu_milli: %d of each of %d GPUs is neither whole devices nor a part of one; use 1000, or a num_gpu of 1", milli, count)
		}
		if pod.Name == "" {
			r.fail("name is empty; give the pod one")
		}
		if len(t.Pods) == api.MaxScenarioInstances {
			r.fail("this is over the limit of %d pods; use fewer", api.MaxScenarioInstances)
		}
		models := strings.Split(r.text("gpu_spec"), "|")
		for i := range models {
			models[i] = strings.TrimSpace(models[i])
		}
		pod.Needs[schedule.GPU], pod.Models = count*milli, strings.Join(slices.DeleteFunc(models, func(model string) bool { return model == "" }), "|")
		t.Pods = append(t.Pods, pod)
	})
}
