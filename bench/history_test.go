//go:build linux

package bench

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/hostler/hostler/internal/history"
)

func heapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkHistory keeps a day of instances' four measures, in a table of the leader's bound, while a fiftieth of them is replaced in every round.
func BenchmarkHistory(b *testing.B) {
	const most = 10_000
	for _, instances := range []int{most, 5 * most} {
		b.Run(fmt.Sprint(instances), func(b *testing.B) {
			empty, table, now := heapMiB(), history.NewTable(most, 4, 0), time.Now()
			var rounds series
			for round := range 300 {
				present := map[string]bool{}
				for i := range instances {
					present[fmt.Sprintf("%012x", round*instances/50+i)] = true
				}
				now = now.Add(5 * time.Minute)
				rounds.time(func() {
					table.Keep(func(id string) bool { return present[id] })
					for id := range present {
						table.Record(id, now, 0.25, 1<<28, 1000, 2000)
					}
				})
			}
			b.ReportMetric(heapMiB()-empty, "heap-MiB")
			runtime.KeepAlive(table)
			rounds.report(b, "round-")
		})
	}
}
