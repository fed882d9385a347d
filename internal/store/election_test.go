//go:build linux

package store

import (
	"context"
	"errors"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
)

var oneWrite = []Write{{Key: "a", Value: []byte("a")}}

func TestOnlyTheLatestTermIsConfirmed(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, etcd *Etcd) {
		oldCtx, old, err := etcd.Campaign(t.Context())
		must(t, errors.Join(err, old.Confirm(t.Context())))
		awaitLeader(t, etcd, Leader{Address: "127.0.0.1:7461", Self: true})
		next := lead(t, etcd) // as after a restart
		equal(t, "old confirmation", old.Confirm(t.Context()), errDeposed)
		equal(t, "old commit", old.Commit(t.Context(), oneWrite), errDeposed)
		old.Resign()
		equal(t, "end of the old term", context.Cause(oldCtx), errDeposed)
		must(t, next.Confirm(t.Context()))
		equal(t, "stored keys", len(storedKeys(t, next, "")), 0)
	})
}

func TestFailoverOnAStockEtcd(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*Term, context.CancelFunc){
		"resignation":        func(term *Term, _ context.CancelFunc) { term.Resign() },
		"lease that ran out": func(_ *Term, fallSilent context.CancelFunc) { fallSilent() },
	} {
		t.Run(name, func(t *testing.T) {
			url := startStock(t)
			first, second := connectTo(t, url, "127.0.0.1:7461"), connectTo(t, url, "127.0.0.1:7462")
			ctx, fallSilent := context.WithCancel(t.Context())
			defer fallSilent()
			_, old, err := first.Campaign(ctx)
			must(t, err)
			awaitLeader(t, second, Leader{Address: "127.0.0.1:7461"})
			// A rival that has not heard of the leader yet gets this far.
			if _, err := second.leadByLease(t.Context(), func(error) {}); !errors.Is(err, errDeposed) {
				t.Fatalf("a second leader: got %v", err)
			}
			must(t, old.Commit(t.Context(), oneWrite))

			leave(old, fallSilent)
			next := lead(t, second)
			awaitLeader(t, first, Leader{Address: "127.0.0.1:7462"})
			equal(t, "old confirmation", old.Confirm(t.Context()), errDeposed)
			equal(t, "old commit", old.Commit(t.Context(), []Write{{Key: "a"}}), errDeposed)
			equal(t, "stored keys", len(storedKeys(t, next, "")), 1)
		})
	}
}

func TestTermEndsWithItsLease(t *testing.T) {
	etcd := connectTo(t, startStock(t), "127.0.0.1:7461")
	ctx, _, err := etcd.Campaign(t.Context())
	must(t, err)
	key, err := etcd.client.Get(ctx, leaderKey)
	must(t, err)
	_, err = etcd.client.Revoke(t.Context(), clientv3.LeaseID(key.Kvs[0].Lease))
	must(t, err)
	<-ctx.Done()
	equal(t, "cause", context.Cause(ctx), errDeposed)
}
