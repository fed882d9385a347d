//go:build linux

package store

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

func databaseSize(t *testing.T, etcd *Etcd) int64 {
	t.Helper()
	if etcd.Embedded() {
		etcd.member.Backend().ForceCommit()
		return etcd.member.Backend().Size()
	}
	status, err := etcd.client.Status(t.Context(), etcd.config.URLs[0])
	must(t, err)
	return status.DbSize
}

func TestMaintenanceShrinksADatabaseThatHasChurned(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, etcd *Etcd) {
		term, value := lead(t, etcd), bytes.Repeat([]byte("a"), 1<<20)
		awaitLeader(t, etcd, Leader{Address: "127.0.0.1:7461", Self: true})
		for range 2 * leastWaste / len(value) {
			must(t, term.Commit(t.Context(), []Write{{Key: "a", Value: value}}))
		}
		mark := etcd.compact(t.Context(), 0)
		if etcd.defragment(t.Context()); databaseSize(t, etcd) < leastWaste {
			t.Fatal("the first round dropped recent history")
		}
		// etcd counts pages as free only some writes later.
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		for size := databaseSize(t, etcd); size > leastWaste/4; size = databaseSize(t, etcd) {
			if err := term.Commit(ctx, []Write{{Key: "b", Value: []byte("b")}}); err != nil {
				t.Fatalf("%d bytes are left for one value of %d: %v", size, len(value), err)
			}
			mark = etcd.compact(ctx, mark)
			etcd.defragment(ctx)
		}
		stored, err := term.Load(t.Context())
		must(t, err)
		equal(t, "the value is intact", bytes.Equal(stored["a"], value), true)
		must(t, term.Commit(t.Context(), oneWrite))
	})
}

func wantLeadAgain(t *testing.T, etcd *Etcd) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, term, err := etcd.Campaign(ctx)
	must(t, err)
	must(t, term.Commit(ctx, oneWrite))
}

func TestAnEtcdThatHasReachedItsQuotaIsLedAgain(t *testing.T) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		etcd, _ := startEtcd(t, t.TempDir())
		term := lead(t, etcd)
		_, err := etcd.member.Alarm(t.Context(), &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: uint64(etcd.member.MemberID())})
		must(t, err)
		equal(t, "a commit is refused", errors.Is(term.Commit(t.Context(), oneWrite), rpctypes.ErrNoSpace), true)
		wantLeadAgain(t, etcd)
	})
	t.Run("stock, with a member that is down", func(t *testing.T) {
		urls := []string{vacantURL(), startStock(t, "--quota-backend-bytes", "4000000")}
		fill := func(etcd *Etcd) {
			for {
				_, err := etcd.client.Put(t.Context(), dataPrefix+"a", string(make([]byte, 200_000)))
				if errors.Is(err, rpctypes.ErrNoSpace) {
					return
				}
				must(t, err)
			}
		}
		running, _ := openEtcd(t, EtcdConfig{Address: "127.0.0.1:7461", URLs: urls})
		fill(running)
		wantLeadAgain(t, running)

		starting := connectTo(t, urls[1], "127.0.0.1:7462")
		fill(starting)
		_, err := starting.Settle(t.Context(), "authority", "a")
		must(t, err)
	})
}

func TestTheDatabaseCanGrowOnADiskThatHasJustFilled(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	etcd, _ := startEtcd(t, dir)
	s, _ := start(t, lead(t, etcd))
	if err := os.WriteFile(dir+"/filler", make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk has not filled: %v", err)
	}
	before, _ := etcd.Size()
	must(t, s.Update(t.Context(), put(litter("", 100, strings.Repeat("a", 2000))...)))
	etcd.member.Backend().ForceCommit() // without room, this is fatal
	if after, _ := etcd.Size(); after <= before {
		t.Errorf("the database has stayed at %d bytes", after)
	}
}
