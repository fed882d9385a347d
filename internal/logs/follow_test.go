//go:build linux

package logs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestFollowCrossesRotations(t *testing.T) {
	dir, w := newLog(t, smallest)
	const count = 2000
	numbered := func(i int) string { return fmt.Sprintf("%d %s", i, strings.Repeat("x", 500)) }
	// The writer stays less than one log ahead, so all must be read.
	ahead, ended := make(chan struct{}, 50), make(chan struct{})
	go func() {
		defer close(ended)
		for i := range count {
			select {
			case ahead <- struct{}{}:
			case <-t.Context().Done():
				return
			}
			_ = w.Write(Stdout, []byte(numbered(i)+"\n"))
		}
	}()
	next := 0
	must(t, readerAt(t, dir, -1).Follow(t.Context(), ended, func(line api.LogLine) error {
		if line.Text != numbered(next) {
			return fmt.Errorf("line %d is %.10q", next, line.Text)
		}
		next++
		<-ahead
		return nil
	}, func() {}))
	if next != count || segments(dir)[0] == 0 {
		t.Errorf("read %d of %d lines, and the segments are %v", next, count, segments(dir))
	}
}

func TestFollowStops(t *testing.T) {
	dir, w := newLog(t, smallest)
	must(t, w.Write(Stdout, []byte("one\n")))
	gone := errors.New("the client is gone")
	if err := readerAt(t, dir, -1).Follow(t.Context(), nil, func(api.LogLine) error { return gone }, func() {}); !errors.Is(err, gone) {
		t.Errorf("when emit fails: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	if err := readerAt(t, dir, -1).Follow(ctx, nil, func(api.LogLine) error { return nil }, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("when cancelled: %v", err)
	}
}
