package store

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage"

	"github.com/hostler/hostler/internal/wake"
)

const (
	maintainEvery = time.Minute
	// A database is defragmented when more than half of it, and at least this much, is unused.
	leastWaste = 16 << 20
)

// maintain keeps etcd from growing. Nothing of ours reads the past, so only a minute or two of it is kept.
func (e *Etcd) maintain(ctx context.Context) {
	var mark int64
	for wake.Sleep(ctx, maintainEvery) {
		round, cancel := context.WithTimeout(ctx, maintainEvery)
		mark = e.compact(round, mark)
		e.defragment(round)
		cancel()
	}
}

// compact drops the history before mark, if this server leads, and returns the next mark.
func (e *Etcd) compact(ctx context.Context, mark int64) int64 {
	if !e.Leader().Self {
		return 0
	}
	response, err := e.client.Get(ctx, leaderKey)
	if err != nil {
		return mark
	}
	if mark > e.compacted {
		if _, err := e.client.Compact(ctx, mark, clientv3.WithCompactPhysical()); err == nil {
			e.compacted = mark
		}
	}
	return response.Header.Revision
}

// Size returns that of the embedded member's database, and that at which it refuses changes.
func (e *Etcd) Size() (size, quota int64) {
	return e.member.Backend().Size(), storage.DefaultQuotaBytes
}

func wasteful(size, used int64) bool { return size-used > max(used, leastWaste) }

// defragment pauses a member for as long as copying its data takes. Each embedded one does its own, and the leader an external etcd's, one at a time.
func (e *Etcd) defragment(ctx context.Context) {
	var err error
	if e.member != nil {
		if database := e.member.Backend(); wasteful(database.Size(), database.SizeInUse()) {
			err = e.member.Defragment()
		}
	}
	for _, endpoint := range e.config.URLs {
		if err != nil || !e.Leader().Self {
			break
		}
		if status, unanswered := e.client.Status(ctx, endpoint); unanswered == nil && wasteful(status.DbSize, status.DbSizeInUse) {
			_, err = e.client.Defragment(ctx, endpoint)
		}
	}
	if err != nil && ctx.Err() == nil {
		e.config.Log.Warn("cannot defragment etcd", "error", err)
	}
}
