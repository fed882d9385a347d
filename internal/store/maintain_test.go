//go:build linux

package store

import (
	"bytes"
	"context"
	"testing"
	"time"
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
