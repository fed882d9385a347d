package store

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
)

func startEtcd(t *testing.T, dir string) (etcd *Etcd, stop func()) {
	t.Helper()
	return openEtcd(t, EtcdConfig{Name: "n1", Address: "127.0.0.1:7461", Dir: dir})
}

func openEtcd(t *testing.T, config EtcdConfig) (etcd *Etcd, stop func()) {
	t.Helper()
	config.Log, config.Fatal = slog.New(slog.NewTextHandler(t.Output(), nil)), func(err error) { panic(err) }
	etcd, err := OpenEtcd(config)
	must(t, err)
	stop = sync.OnceFunc(etcd.Close)
	t.Cleanup(stop)
	return etcd, stop
}

func lead(t *testing.T, etcd *Etcd) *Term {
	t.Helper()
	_, term, err := etcd.Campaign(t.Context())
	must(t, err)
	return term
}

func TestEtcdKeepsRowsAcrossARestart(t *testing.T) {
	dir := t.TempDir()
	etcd, stopEtcd := startEtcd(t, dir)
	equal(t, "listeners", len(etcd.embedded.Clients)+len(etcd.embedded.Peers), 0)
	s, stop := start(t, lead(t, etcd))
	const batches = loadPage/maxTxRows + 1 // more than one page
	for batch := range batches {
		must(t, s.Update(t.Context(), put(litter(fmt.Sprint(batch, "-"), maxTxRows, "")...)))
	}
	// The most rows and the most bytes that the store puts in one commit.
	heavy := litter("0-", maxTxRows, strings.Repeat("a", maxCommitBytes/(maxTxRows-2)))
	must(t, s.Update(t.Context(), put(heavy...)))
	must(t, s.Update(t.Context(), func(tx *Tx) error {
		pets.Delete(tx, "1-0")
		return put(large("a"))(tx)
	}))
	stop()
	stopEtcd()

	etcd, _ = startEtcd(t, dir)
	s = load(t, lead(t, etcd))
	equal(t, "rows", count(s), batches*maxTxRows)
	equal(t, "deleted row", get(s, "1-0"), pet{})
	for _, row := range append(heavy, large("a")) {
		equal(t, row.Name, get(s, row.Name), row)
	}
}

func TestDeposedTermWritesNothing(t *testing.T) {
	etcd, _ := startEtcd(t, t.TempDir())
	old := lead(t, etcd)
	s, _ := start(t, old)
	must(t, s.Update(t.Context(), put(pet{Name: "rex"})))
	next := lead(t, etcd) // the same server again, which must depose its former self too
	if err := s.Update(t.Context(), put(pet{Name: "tom"})); !errors.Is(err, ErrStopped) {
		t.Errorf("got %v, want ErrStopped", err)
	}
	if old.Commit(t.Context(), []Write{{Key: "rows/pets/rex"}, {Key: chunkPrefix + "a", Value: []byte("a")}}) == nil {
		t.Error("the old term still commits")
	}
	equal(t, "rows that the old term shows", count(s), 1)
	equal(t, "stored keys", fmt.Sprint(storedKeys(t, next, "")), "[rows/pets/rex]")
	s, _ = start(t, next)
	must(t, s.Update(t.Context(), put(pet{Name: "tom"})))
}
