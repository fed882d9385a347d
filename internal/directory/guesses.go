package directory

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/unicode/norm"
)

const (
	freeGuesses = 5
	guessEvery  = 30 * time.Second
)

// TooManyGuesses is how long a name must wait for its next try.
type TooManyGuesses time.Duration

func (wait TooManyGuesses) Error() string {
	return fmt.Sprintf("there have been too many wrong passwords for this name; try again in %s", time.Duration(wait))
}

// Guesses gives each name a few tries, and then one now and again. The zero value is ready for use.
type Guesses struct {
	mu sync.Mutex
	// clear holds when each name will have all its tries again.
	clear map[string]time.Time
	swept time.Time
}

// folded joins the spellings that a directory takes for one name, so that an unknown name is counted as a known one is.
func folded(name string) string {
	return strings.Join(strings.Fields(strings.ToLower(norm.NFKC.String(name))), " ")
}

// take counts a try before its outcome is known, so that tries at the same time gain nothing.
func (g *Guesses) take(name string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if g.clear == nil {
		g.clear = map[string]time.Time{}
	}
	if now.Sub(g.swept) > guessEvery {
		maps.DeleteFunc(g.clear, func(_ string, at time.Time) bool { return at.Before(now) })
		g.swept = now
	}
	owed := max(g.clear[folded(name)].Sub(now), 0)
	if wait := owed - (freeGuesses-1)*guessEvery; wait > 0 {
		return TooManyGuesses((wait + time.Second - 1).Truncate(time.Second))
	}
	g.clear[folded(name)] = now.Add(owed + guessEvery)
	return nil
}

// giveBack returns a try that the directory has not judged.
func (g *Guesses) giveBack(name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.clear[folded(name)] = g.clear[folded(name)].Add(-guessEvery)
}

func (g *Guesses) forget(name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.clear, folded(name))
}
