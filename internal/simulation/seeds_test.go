//go:build linux

package simulation

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hostler/hostler/internal/auth"
)

var (
	firstSeed = flag.Uint64("seed", 0, "play this seed in this process, and with -seeds those that follow it")
	seedCount = flag.Uint64("seeds", 0, "how many seeds to play")
	tellAll   = flag.Bool("history", false, "print all that happens")
)

const quickSeeds = 200

// TestSeeds plays the first seeds, or the ones that the flags name.
func TestSeeds(t *testing.T) {
	if *firstSeed == 0 {
		shareOut(t, 1, cmp.Or(*seedCount, quickSeeds))
		return
	}
	// With one thread, and no collections, goroutines mostly run in the same order.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(512 << 20))
	authority := newAuthority(t)
	for seed := *firstSeed; seed < *firstSeed+max(*seedCount, 1); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { playSeed(t, seed, authority, (*world).disturbAtRandom) })
	}
}

func newAuthority(t *testing.T) *auth.Authority {
	authority, err := auth.OpenAuthority(filepath.Join(t.TempDir(), "authority"))
	if err != nil {
		t.Fatal(err)
	}
	return authority
}

func playSeed(t *testing.T, seed uint64, authority *auth.Authority, disturb func(*world)) {
	// yamux pools its timers, and those of the last bubble are of no use in this one. A pool is empty after two collections.
	runtime.GC()
	runtime.GC()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(seed, authority)
		if w.play(disturb); *tellAll {
			fmt.Println(w.history.whole())
		}
		if t.Logf("%d entries, with the digest %s", len(w.history.entries), w.history.digest()); len(w.history.breaches) > 0 {
			t.Errorf("seed %d breaks a promise: %v\n%s\n%s", seed, w.history.breaches[0], w.history.short(), replay(t, seed))
		}
	})
}

func replay(t *testing.T, seed uint64) string {
	test, _, _ := strings.Cut(t.Name(), "/")
	return fmt.Sprintf("To replay it: go test ./internal/simulation -run %s -seed %d -history", test, seed)
}

// shareOut plays seeds in one process for each core, since a seed needs crypto/rand and the scheduler to itself.
func shareOut(t *testing.T, first, count uint64) {
	const batch = 25
	batches := make(chan uint64)
	var playing sync.WaitGroup
	for range runtime.NumCPU() {
		playing.Go(func() {
			for from := range batches {
				if failure := playApart(os.Args[0], from, min(batch, first+count-from)); failure != "" {
					t.Error(failure)
				}
			}
		})
	}
	for from := first; from < first+count; from += batch {
		batches <- from
	}
	close(batches)
	playing.Wait()
}

// playApart has a test binary play seeds, and returns what it says of those that fail. A panic or a hang is the last seed's.
func playApart(binary string, first, count uint64) (failure string) {
	flags := []string{"-test.run=^TestSeeds$", "-test.v", "-test.timeout=5m", fmt.Sprint("-seed=", first), fmt.Sprint("-seeds=", count)}
	output, err := exec.Command(binary, flags...).CombinedOutput()
	if err == nil {
		return ""
	}
	for _, part := range strings.Split(string(output), "=== RUN   TestSeeds/")[1:] {
		if strings.Contains(part, "breaks a promise") || strings.Contains(part, "\ngoroutine ") {
			part, _, _ = strings.Cut(part, "--- FAIL: TestSeeds (")
			failure += "seed " + part
		}
	}
	return cmp.Or(failure, fmt.Sprintf("%v: %s", err, output))
}
