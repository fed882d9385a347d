//go:build linux

package store

import (
	"context"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestLocalCopyReadsAndCannotWrite(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, etcd *Etcd) {
		must(t, lead(t, etcd).Commit(t.Context(), oneWrite))
		equal(t, "commit under a leader", etcd.LocalCopy().Commit(t.Context(), []Write{{Key: "a"}}), errDeposed)
		_, err := etcd.client.Delete(t.Context(), leaderKey)
		must(t, err)
		equal(t, "commit without one", etcd.LocalCopy().Commit(t.Context(), []Write{{Key: "a"}}), errDeposed)
		equal(t, "stored keys", fmt.Sprint(storedKeys(t, etcd.LocalCopy(), "")), "[a]")
	})
}

// interrupted calls a function after each read.
type interrupted struct {
	clientv3.KV
	after func()
}

func (kv interrupted) Get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	defer kv.after()
	return kv.KV.Get(ctx, key, options...)
}

func TestLocalCopyIsOfOneMomentWhileTheLeaderWrites(t *testing.T) {
	etcd, _ := startEtcd(t, t.TempDir())
	term := lead(t, etcd)
	for batch := range loadPage/100 + 1 {
		var writes []Write
		for i := range 100 {
			writes = append(writes, Write{Key: fmt.Sprint(batch, "-", i), Value: []byte("a")})
		}
		must(t, term.Commit(t.Context(), writes))
	}
	follower := &Etcd{client: &clientv3.Client{KV: interrupted{etcd.client.KV, func() {
		must(t, term.Commit(t.Context(), []Write{{Key: "z", Value: []byte("z")}}))
	}}}}
	equal(t, "keys", len(storedKeys(t, follower.LocalCopy(), "")), loadPage+100)
}
