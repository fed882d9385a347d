package directory

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/unicode/norm"
)

const guessesPerName, guessesPerAddress = 5, 50

// A budget allows some wrong passwords at once, and then one now and again.
type budget struct {
	name, from string
	free       int
	every      time.Duration
}

// TooManyGuesses is how long the next try must wait.
type TooManyGuesses time.Duration

func (wait TooManyGuesses) Error() string {
	return fmt.Sprintf("there have been too many wrong passwords for this name, or from this address; try again in %s", time.Duration(wait))
}

// Guesses slows those who guess passwords. The zero value is ready for use.
type Guesses struct {
	mu sync.Mutex
	// whole holds when each budget will have all its tries again.
	whole map[budget]time.Time
	// homes holds the address from which each name has last signed in.
	homes map[string]string
	swept time.Time
}

// folded joins the spellings that a directory takes for one name, so that an unknown name is counted as a known one is.
func folded(name string) string {
	return strings.Join(strings.Fields(strings.ToLower(norm.NFKC.String(name))), " ")
}

// take counts a try before its outcome is known, so that tries at the same time gain nothing.
// Unless the password turns out to be wrong, the caller gives the try back, and says whether it was right.
func (g *Guesses) take(name, from string) (giveBack func(right bool), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if g.whole == nil {
		g.whole, g.homes = map[budget]time.Time{}, map[string]string{}
	}
	if now.Sub(g.swept) > time.Minute {
		maps.DeleteFunc(g.whole, func(_ budget, at time.Time) bool { return at.Before(now) })
		g.swept = now
	}
	name = folded(name)
	budgets := [2]budget{{name: name, free: guessesPerName, every: 30 * time.Second}, {from: from, free: guessesPerAddress, every: 5 * time.Second}}
	if g.homes[name] == from { // so that a stranger cannot lock a person out
		budgets[0].from = from
	}
	owed := func(b budget) time.Duration { return max(g.whole[b].Sub(now), 0) }
	for _, b := range budgets {
		if wait := owed(b) - time.Duration(b.free-1)*b.every; wait > 0 {
			return nil, TooManyGuesses((wait + time.Second - 1).Truncate(time.Second))
		}
	}
	for _, b := range budgets {
		g.whole[b] = now.Add(owed(b) + b.every)
	}
	return func(right bool) {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, b := range budgets {
			g.whole[b] = g.whole[b].Add(-b.every)
		}
		if right {
			g.homes[name] = from
		}
	}, nil
}
