//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hostler/hostler/internal/buildinfo"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

var errFarApart = errors.New("its release is more than one apart from that of half or more of the servers; upgrade them all one release at a time")

// checkFitToLead keeps a server that has skipped a release, or been left behind, from turning all the others away.
func (r *running) checkFitToLead(tables *store.Store) error {
	near, far := 1, 0
	tables.Read(func(v *store.View) {
		for _, node := range state.Members(v) {
			switch {
			case node.Name == r.Name || node.Machine.Server == "" || node.Machine.Version == "":
			case link.Compatible(buildinfo.Protocol(), node.Machine.Protocol):
				near++
			default:
				far++
			}
		}
	})
	if far >= near {
		return fmt.Errorf("this server speaks protocol %d: %w", buildinfo.Protocol(), errFarApart)
	}
	return nil
}

// mayStandAside reports whether another server could lead where this one cannot. Exiting instead could cost the quorum.
func (r *running) mayStandAside(err error) bool {
	return errors.Is(err, errFarApart) || errors.Is(err, store.ErrNewer) && len(r.servers()) > 1
}

// standAside follows a term that it has resigned.
func (r *running) standAside(ctx context.Context, etcd *store.Etcd, cause error) {
	if time.Since(r.stoodAside) > time.Minute {
		r.stoodAside = time.Now()
		r.Log.Error("leaves the lead to another server, and keeps its vote; workloads keep running", "reason", cause)
	}
	etcd.PassLead(ctx)
	wake.Sleep(ctx, time.Second)
}
