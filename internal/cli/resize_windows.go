package cli

import (
	"context"
	"time"

	"github.com/hostler/hostler/internal/wake"
)

// onResize calls resized whenever the terminal may have changed its size, until ctx ends. Windows has no signal for it.
func onResize(ctx context.Context, resized func()) {
	go func() {
		for wake.Sleep(ctx, 250*time.Millisecond) {
			resized()
		}
	}()
}
