//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const (
	secretKeyFile = "secret.key"
	// nextSecretKeyFile holds a key that the cluster is moving to.
	nextSecretKeyFile = "secret.key.next"
)

// A keyring is a server's hold on the keys of the cluster's secrets.
type keyring struct {
	sealer auth.Sealer
	dir    *dataDir
	// supplied is the fingerprint of the key from --secret-key, which is kept out of the data directory.
	supplied string
	keeping  sync.Mutex
}

func (d *dataDir) secretKeys() (keys []auth.SealingKey, err error) {
	for _, name := range []string{secretKeyFile, nextSecretKeyFile} {
		if key, err := os.ReadFile(d.file(name)); err == nil {
			keys = append(keys, key)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return keys, nil
}

// openKeyring reads the keys. With an embedded etcd, the first leader makes one.
func (r *running) openKeyring(ctx context.Context, external *store.Etcd) error {
	keys, err := r.dir.secretKeys()
	if err != nil {
		return err
	}
	if r.keyring.sealer.Hold(keys...); external == nil {
		return nil
	}
	return r.settleSecretKey(ctx, external, keys)
}

// settleSecretKey has the first server of an external etcd name the key, by its fingerprint, and checks the others' against that.
func (r *running) settleSecretKey(ctx context.Context, etcd *store.Etcd, keys []auth.SealingKey) error {
	k := &r.keyring
	if r.SecretKey != nil {
		k.supplied, keys = r.SecretKey.Fingerprint(), append([]auth.SealingKey{r.SecretKey}, keys...)
	}
	proposing := len(keys) == 0
	if proposing {
		// It is on the disk before etcd names it, or a crash in between would leave the cluster with a key that nobody has.
		keys = append(keys, auth.NewSealingKey())
		if err := atomicfile.Write(r.dir.file(nextSecretKeyFile), keys[0], atomicfile.SurvivePowerCut); err != nil {
			return err
		}
	}
	settled, err := etcd.Settle(ctx, store.SharedSecretKeys, keys[0].Fingerprint())
	if err != nil {
		return err
	}
	named := strings.Fields(settled)
	keys = slices.DeleteFunc(keys, func(key auth.SealingKey) bool { return !slices.Contains(named, key.Fingerprint()) })
	k.sealer.Hold(keys...)
	k.sealer.Use(strings.SplitN(settled, " ", 2)[0])
	switch stale := k.supplied != "" && !slices.Contains(named, k.supplied); {
	case stale && len(keys) == 0:
		return errors.New("--secret-key holds another key than that of the cluster's secrets; use a copy of another server's, or none, and this server asks the others for it")
	case stale:
		r.Log.Warn("--secret-key holds a key that has been rotated out; move the new one over it", "new", r.dir.file(secretKeyFile))
	case len(keys) == 0:
		r.Log.Info("has no key for the cluster's secrets yet; it asks the other servers, or takes one with --secret-key")
	}
	if proposing {
		return k.keep(keys)
	}
	return nil
}

// checkSecretKey says so at once if the stored key is not the cluster's, which would otherwise show only when a secret is next needed.
func (r *running) checkSecretKey(tables *store.Store) {
	var named []string
	tables.Read(func(v *store.View) { named = state.RotationOf(v, api.RotateSecrets).Keys() })
	held := r.keyring.sealer.Held()
	if len(named) > 0 && len(held) > 0 && !slices.ContainsFunc(held, func(key auth.SealingKey) bool { return slices.Contains(named, key.Fingerprint()) }) {
		r.Log.Error("the key of the secrets is damaged, or not this cluster's; start a server that has it, or put the file back", "file", r.dir.file(secretKeyFile))
	}
}

// keep replaces the keys, of which there are at most two, the older first. At no moment is one that stays off the disk.
func (k *keyring) keep(keys []auth.SealingKey) error {
	k.keeping.Lock()
	defer k.keeping.Unlock()
	for i, name := range []string{secretKeyFile, nextSecretKeyFile} {
		var err error
		if i < len(keys) && keys[i].Fingerprint() != k.supplied {
			err = atomicfile.Write(k.dir.file(name), keys[i], atomicfile.SurvivePowerCut)
		} else {
			err = os.RemoveAll(k.dir.file(name))
		}
		if err != nil {
			return fmt.Errorf("store the key of the secrets: %w", err)
		}
	}
	k.sealer.Hold(keys...)
	return nil
}
