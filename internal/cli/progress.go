package cli

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"
)

// A board shows lines that change, on standard error. On a terminal it redraws
// them. Elsewhere it prints those that have changed, now and then.
type board struct {
	shown   []string
	printed time.Time
}

// boardPause keeps a log of progress short.
const boardPause = time.Second

func newBoard() *board { return &board{printed: time.Now()} }

// update shows lines. The last call must be final.
func (b *board) update(lines []string, final bool) {
	width, height, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || width < 20 || len(lines) >= height || os.Getenv("TERM") == "dumb" || runtime.GOOS == "windows" {
		b.log(lines, final)
		return
	}
	var text strings.Builder
	if len(b.shown) > 0 {
		fmt.Fprintf(&text, "\x1b[%dA\x1b[J", len(b.shown))
	}
	for _, line := range lines {
		// A line that wrapped would put the next redraw in the wrong place.
		if runes := []rune(printable(line)); len(runes) >= width {
			fmt.Fprintln(&text, string(runes[:width-2])+"…")
		} else {
			fmt.Fprintln(&text, string(runes))
		}
	}
	fmt.Fprint(os.Stderr, text.String())
	b.shown = lines
}

func (b *board) log(lines []string, final bool) {
	if !final && time.Since(b.printed) < boardPause {
		return
	}
	for _, line := range lines {
		if !slices.Contains(b.shown, line) {
			note("%s", line)
		}
	}
	b.shown, b.printed = lines, time.Now()
}

// watch shows what latest returns until stop is called, and then once more.
func watch(latest func() []string) (stop func()) {
	b, done, ended := newBoard(), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		tick := time.NewTicker(100 * time.Millisecond)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				b.update(latest(), false)
			case <-done:
				b.update(latest(), true)
				return
			}
		}
	}()
	return func() {
		close(done)
		<-ended
	}
}
