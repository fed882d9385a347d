//go:build linux

package simulation

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// luck returns dice for one thing at this instant. Unlike draws from one stream, they do not depend on the order in which goroutines ask.
func (w *world) luck(things ...string) *rand.Rand {
	sum := uint64(time.Now().UnixNano())
	for _, thing := range things {
		for i := range len(thing) {
			sum = (sum ^ uint64(thing[i])) * 1099511628211 // as in FNV
		}
	}
	return rand.New(rand.NewPCG(w.seed, sum))
}

// entropy stands in for crypto/rand, and so gives the IDs. A read depends only on the earlier ones of its length and instant.
type entropy struct {
	seed uint64

	mu    sync.Mutex
	at    time.Time
	reads map[int]int
}

func (e *entropy) Read(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.at.Equal(time.Now()) {
		e.at, e.reads = time.Now(), map[int]int{}
	}
	e.reads[len(p)]++
	return rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, e.seed, e.at.UnixNano(), len(p), e.reads[len(p)]))).Read(p)
}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

func upTo(dice *rand.Rand, most time.Duration) time.Duration {
	return 1 + time.Duration(dice.Int64N(int64(most)))
}

// some returns at least two of them.
func some[T any](dice *rand.Rand, all []T) []T {
	all = slices.Clone(all)
	dice.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:2+dice.IntN(len(all)-1)]
}
