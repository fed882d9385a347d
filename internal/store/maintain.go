package store

import (
	"context"
	"errors"
	"os"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/hostler/hostler/internal/wake"
)

const (
	maintainEvery = time.Minute
	// A database is defragmented when more than half of it, and at least this much, is unused.
	leastWaste     = 16 << 20
	reservedGrowth = 4 << 20
)

// maintain keeps etcd from growing. Nothing of ours reads the past, so only a minute or two of it is kept.
func (e *Etcd) maintain(ctx context.Context) {
	var mark int64
	for wake.Sleep(ctx, maintainEvery) {
		round, cancel := context.WithTimeout(ctx, maintainEvery)
		mark = e.compact(round, mark)
		e.defragment(round)
		e.reserveGrowth()
		cancel()
	}
}

// reserveGrowth has the disk set space aside beyond the end of an embedded member's database.
// That is written up to a second after its log, and a disk that fills in between would end the server.
func (e *Etcd) reserveGrowth() {
	if e.member == nil {
		return
	}
	if file, err := os.OpenFile(datadir.ToBackendFileName(e.config.Dir), os.O_WRONLY, 0); err == nil {
		_ = fileutil.Preallocate(file, e.member.Backend().Size()+reservedGrowth, false) // not every filesystem can, nor one that is full
		_ = file.Close()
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
		// One member that is at its quota stops them all, and makeRoom reaches only the leader's.
		size, quota := e.Size()
		if used := e.member.Backend().SizeInUse(); wasteful(size, used) || size+int64(embeddedRoom.Bytes) > quota && size-used > leastWaste {
			err = e.member.Defragment()
		}
	}
	for _, endpoint := range e.config.URLs {
		if err != nil || !e.Leader().Self {
			break
		}
		if status, unanswered := e.statusOf(ctx, endpoint); unanswered == nil && wasteful(status.DbSize, status.DbSizeInUse) {
			_, err = e.client.Defragment(ctx, endpoint)
		}
	}
	if err != nil && ctx.Err() == nil {
		e.config.Log.Warn("cannot defragment etcd", "error", err)
	}
}

// statusOf asks one member of an external etcd. The client would wait for one that is down until ctx ends, and leave no time for the next.
func (e *Etcd) statusOf(ctx context.Context, endpoint string) (*clientv3.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return e.client.Status(ctx, endpoint)
}

// forgetHistory drops all but the present values.
func forgetHistory(ctx context.Context, client *clientv3.Client) error {
	response, err := client.Get(ctx, leaderKey)
	if err == nil {
		_, err = client.Compact(ctx, response.Header.Revision, clientv3.WithCompactPhysical())
	}
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

// makeRoom is for an etcd that has reached its quota. That takes no write, and so has no leader, until its alarm is taken back,
// however small it has become since. One that is still too large raises the alarm again.
func (e *Etcd) makeRoom(ctx context.Context) {
	e.mu.Lock()
	due := time.Since(e.madeRoom) >= maintainEvery
	if due {
		e.madeRoom = time.Now()
	}
	e.mu.Unlock()
	if !due {
		return
	}
	e.config.Log.Error("etcd is at its quota and takes no changes, so its history is dropped; if that is not enough, restore a backup into an etcd of your own with a higher --quota-backend-bytes")
	shrinking, cancel := context.WithTimeout(ctx, maintainEvery)
	defer cancel()
	err := forgetHistory(shrinking, e.client)
	if e.member != nil {
		err = errors.Join(err, e.member.Defragment())
	}
	for _, endpoint := range e.config.URLs {
		if _, unanswered := e.statusOf(shrinking, endpoint); unanswered == nil {
			_, failure := e.client.Defragment(shrinking, endpoint)
			err = errors.Join(err, failure)
		}
	}
	if err = errors.Join(err, e.endSpaceAlarms(ctx)); err != nil {
		e.config.Log.Warn("cannot make room in etcd", "error", err)
	}
}

// endSpaceAlarms leaves alone the other kind, which says that a member's data is damaged.
func (e *Etcd) endSpaceAlarms(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	raised, err := e.client.AlarmList(ctx)
	if err != nil {
		return err
	}
	for _, alarm := range raised.Alarms {
		if alarm.Alarm == pb.AlarmType_NOSPACE {
			_, failure := e.client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
			err = errors.Join(err, failure)
		}
	}
	return err
}
