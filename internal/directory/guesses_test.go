package directory

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestGuessesAreSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Guesses
		wrong := func(what string, want int, try func(i int) (name, from string)) {
			t.Helper()
			taken := 0
			for i := range 200 {
				if _, err := g.take(try(i)); err == nil {
					taken++
				}
			}
			if taken != want {
				t.Errorf("%s: %d tries, want %d", what, taken, want)
			}
		}
		right := func() {
			t.Helper()
			giveBack, err := g.take("alice", "her desk")
			if err != nil {
				t.Fatal(err)
			}
			giveBack(true)
		}
		for range 100 {
			right()
		}
		atAlice := func(i int) (string, string) { return []string{"alice", "ALICE ", "ａlice"}[i%3], fmt.Sprint(i) }
		wrong("one name from many addresses", 5, atAlice)
		right()
		wrong("after she has signed in", 0, atAlice)
		time.Sleep(time.Minute)
		wrong("a minute later", 2, atAlice)
		wrong("many names from one address", 50, func(i int) (string, string) { return fmt.Sprint(i), "one" })
	})
}
