package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

// Salvage returns all that the stopped member in config.Dir has, with no quorum. It works on a copy in scratch, and talks to no other member.
func Salvage(ctx context.Context, config EtcdConfig, scratch string) (*Memory, error) {
	defer os.RemoveAll(scratch)
	err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o700))
	if err == nil {
		err = os.CopyFS(scratch, os.DirFS(config.Dir))
	}
	if err == nil {
		err = commitWholeLog(filepath.Join(scratch, "member", "wal"))
	}
	if err != nil {
		return nil, fmt.Errorf("copy %s: %w", config.Dir, err)
	}
	config.Dir, config.alone = scratch, true
	e, err := OpenEtcd(config)
	if err != nil {
		return nil, err
	}
	defer e.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	_, term, err := e.Campaign(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the copy of %s: %w", config.Dir, err)
	}
	defer term.Resign()
	values, err := term.Load(ctx)
	return &Memory{values: values}, err
}

// commitWholeLog keeps the entries that a member has not heard to be committed, which etcd would drop. The leader may have acknowledged them,
// and if it has not, their clients were told that the outcome is unknown.
func commitWholeLog(dir string) error {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil || len(snapshots) == 0 {
		return err
	}
	log, err := wal.Open(zap.NewNop(), dir, snapshots[len(snapshots)-1])
	if err != nil {
		return err
	}
	_, hard, entries, err := log.ReadAll()
	if err == nil && len(entries) > 0 {
		last := entries[len(entries)-1]
		hard.Commit, hard.Term = new(last.GetIndex()), new(max(hard.GetTerm(), last.GetTerm()))
		err = log.Save(hard, nil)
	}
	return errors.Join(err, log.Close())
}
