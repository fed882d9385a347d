//go:build linux

package bench

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/simulate"
)

// BenchmarkTrace replays openb at a demand of 130%. Its seeds are fixed, so that the mean can be compared with the published one.
func BenchmarkTrace(b *testing.B) {
	const seeds = 10
	dir := cmp.Or(os.Getenv("HOSTLER_OPENB"), lab.Source("../shared/data/openb"))
	read := func(name string) *bytes.Reader {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			b.Skipf("the openb trace is not in %s; name its directory in HOSTLER_OPENB", dir)
		}
		lab.Check(b, err)
		return bytes.NewReader(content)
	}
	var trace simulate.Trace
	lab.Check(b, trace.ReadNodes(read("openb_node_list_gpu_node.csv"), "nodes"))
	lab.Check(b, trace.ReadPods(read("openb_pod_list_default.csv"), "pods"))
	var allocated, rate float64
	for seed := range uint64(seeds) {
		arrivals, err := trace.Arrivals(1.3, seed+1)
		lab.Check(b, err)
		result := trace.Replay(arrivals)
		allocated, rate = allocated+result.Allocated.GPU, rate+result.PlacementsPerSecond
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*allocated/seeds, "gpu-%")
	b.ReportMetric(rate/seeds, "placements/s")
}
