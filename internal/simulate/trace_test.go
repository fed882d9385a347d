package simulate_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/simulate"
)

const (
	nodesHeader = "sn,cpu_milli,memory_mib,gpu,model\n"
	podsHeader  = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
)

func traceOf(t *testing.T, nodes, pods string) (trace simulate.Trace) {
	t.Helper()
	must(t, trace.ReadNodes(strings.NewReader(nodesHeader+nodes), "nodes.csv"))
	must(t, trace.ReadPods(strings.NewReader(podsHeader+pods), "pods.csv"))
	return trace
}

func TestTablesReadTheSameHoweverSaved(t *testing.T) {
	const plain = podsHeader + "a,4000,1024,1,250,T4|V100\nb,8000,2048,2,1000,\nc,500,0,0,0,\n"
	want := []simulate.Pod{
		{Name: "a", Needs: schedule.Resources{4000, 1 << 30, 0, 250}, Models: "T4|V100"},
		{Name: "b", Needs: schedule.Resources{8000, 2 << 30, 0, 2000}},
		{Name: "c", Needs: schedule.Resources{500}},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	must(t, err)
	for name, text := range map[string]string{
		"plain": plain, "BOM": "\ufeff" + plain, "UTF-16": utf16, "title": "My pods, as of today\n\n" + plain,
		"CRLF":       strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":         strings.ReplaceAll(plain, "\n", "\r"),
		"semicolons": strings.ReplaceAll(plain, ",", ";"),
		"tabs":       strings.ReplaceAll(plain, ",", "\t"),
		"blank rows": "\n" + strings.ReplaceAll(plain, "\n", "\n\n  \n,,,,,\n"),
		"spaces":     strings.NewReplacer(",", " , ", "|", " | ").Replace(plain),
		"quotes":     `"` + strings.TrimSuffix(strings.NewReplacer(",", `", "`, "\n", "\"\n\"").Replace(plain), `"`),
		"columns":    "GPU_Spec,qos,GPU Milli,NUM_GPU,Memory_MiB,cpu_milli,Name\nT4|V100,\"x,y\",250,1,1024,4000.0,a\n,,1000,2,2048,8000,b\n,,,0,0,500,c",
	} {
		var trace simulate.Trace
		if err := trace.ReadPods(strings.NewReader(text), name); err != nil {
			t.Error(err)
		} else if diff := cmp.Diff(want, trace.Pods); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestABadRowIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "f:1: the header lacks name, cpu_milli",
		"\nsn,cpu_milli,gpu\nn,1,1":              "f:2: the header lacks memory_mib;",
		"sn,cpu_milli,memory_mib,gpu,GPU\n":      `f:1: the column "gpu" is there twice`,
		nodesHeader:                              "f:1: no row follows",
		nodesHeader + "n,1,1,1,T4\n\nn,1,1,1,A":  `f:4: the node "n" was first given on line 2`,
		nodesHeader + "n,1,1,1,T4\nTotal,1,1,1,": "f:3: this looks like the sum",
		podsHeader + ",1,1,0,0,":                 "f:2: name is empty",
		nodesHeader + ",1,1,1,T4":                "f:2: sn is empty",
		nodesHeader + "n,1,1,1000000000,T4":      "f:2: gpu: 1000000000 is out of range",
		nodesHeader + "n,1,1e30,1,T4":            "f:2: memory_mib: 1e30 is out of range",
		podsHeader + "p,-1,1,0,0,":               "f:2: cpu_milli: -1 is out of range",
		podsHeader + "p,NaN,1,0,0,":              `f:2: cpu_milli: "NaN" is not a whole number`,
		podsHeader + "p,8.000,1,0,0,":            `f:2: cpu_milli: "8.000" is not a whole number`,
		podsHeader + "p,1,,0,0,":                 `f:2: memory_mib: "" is not a whole number`,
		podsHeader + "p,1,1,1,1001,":             "f:2: gpu_milli: 1001 is out of range",
		podsHeader + "p,1,1,1,0,":                "f:2: gpu_milli: 0 is out of range",
		podsHeader + "p,1,1,2,500,":              "f:2: gpu_milli: 500 of each of 2 GPUs",
		podsHeader + "p,1,1,0":                   "f:2: the row has 4 fields",
		podsHeader + "p,8,000,1,1,1000,T4":       "f:2: the row has 7 fields",
		podsHeader + "p,1,1,0,0,\n\"q,1\n1,0":    "f:3: extraneous or missing",
	} {
		var trace simulate.Trace
		read := trace.ReadPods
		if strings.Contains(text, "sn,") {
			read = trace.ReadNodes
		}
		if err := read(strings.NewReader(text), "f"); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestArrivalsMeetTheDemand(t *testing.T) {
	trace := traceOf(t, "n,8000,8192,10,T4", strings.Repeat("p,1,1,1,500,\n", 16))
	arrivals := func(demand float64, seed uint64) []int {
		order, err := trace.Arrivals(demand, seed)
		must(t, err)
		return order
	}
	once, more, fewer := arrivals(0, 1), arrivals(1.3, 1), arrivals(0.52, 1)
	if len(slices.Compact(slices.Sorted(slices.Values(once)))) != 16 || slices.Equal(once, arrivals(0, 2)) {
		t.Errorf("%v is not a shuffle by the seed", once)
	}
	if len(more) != 26 || !slices.Equal(more[:16], once) || !slices.Equal(fewer, once[:10]) {
		t.Errorf("%v became %v at 130%%, and %v at 52%%", once, more, fewer)
	}
	if _, err := traceOf(t, "n,1,1,1,T4", "p,1,1,0,0,").Arrivals(1.3, 1); err == nil {
		t.Error("pods that ask for no GPU met a demand")
	}
}

func TestReplayDropsWhatDoesNotFit(t *testing.T) {
	trace := traceOf(t, "t4,8000,8192,2,T4", "part,1000,1024,1,600,A10|T4\npair,1000,1024,2,1000,\nother,1000,1024,1,100,A10\nrest,1000,1024,1,400,")
	result := trace.Replay([]int{0, 1, 0, 0, 2, 3})
	var got [][2]int
	for _, row := range result.Work {
		got = append(got, [2]int{row.Running, row.Pending})
	}
	if want := [][2]int{{2, 1}, {0, 1}, {0, 1}, {1, 0}}; !slices.Equal(got, want) || result.Allocated != (simulate.Allocated{CPU: 0.375, Memory: 0.375, GPU: 0.8}) {
		t.Errorf("placed and dropped are %v, want %v; allocated is %+v", got, want, result.Allocated)
	}
}
