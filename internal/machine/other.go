//go:build !linux

package machine

import (
	"context"
	"errors"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/backup"
)

var errNotLinux = errors.New("a node must run Linux; from here, set HOSTLER_CONFIG to a copy of a server's admin.json and use the other commands")

// Up needs Linux.
func Up(context.Context, Config) error { return errNotLinux }

// Down needs Linux.
func Down(context.Context, Config, time.Duration) (int, error) { return 0, errNotLinux }

// Doctor has nothing to check on a machine that cannot be a node.
func Doctor(Config) []api.Check { return nil }

// RunInternal has nothing to run on a machine that cannot be a node.
func RunInternal([]string) (status int, ran bool) { return 0, false }

// Restore needs Linux.
func Restore(context.Context, Config, backup.File, RestoreOptions) (Restored, error) {
	return Restored{}, errNotLinux
}

// Recover needs Linux.
func Recover(context.Context, Config) (Restored, error) { return Restored{}, errNotLinux }
