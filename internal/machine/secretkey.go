//go:build linux

package machine

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

const secretKeyFile = "secret.key"

// A keyring is a server's hold on the key of the cluster's secrets.
type keyring struct {
	sealer auth.Sealer
	// path and fingerprint are set with an external etcd, the one case in which the key has a file of its own.
	path, fingerprint string
	taking            sync.Mutex
}

// openKeyring finds the key. An embedded etcd never holds the authority's key, which every server has, so that is derived from.
// An external one does. There the first server makes a key, of which etcd gets only the fingerprint.
func (r *running) openKeyring(ctx context.Context, external *store.Etcd) (err error) {
	k := &r.keyring
	if external == nil {
		k.sealer.SetKey(auth.SealingKey(r.authority.Secret()))
		return nil
	}
	k.path = r.dir.file(secretKeyFile)
	key, source, proposal := r.SecretKey, "--secret-key", k.path+".proposed"
	for _, path := range []string{k.path, proposal} {
		if key == nil {
			if key, err = os.ReadFile(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			source = path
		}
	}
	if key == nil {
		// It is on the disk before etcd names it, or a crash in between would leave the cluster with a key that nobody has.
		key = auth.SealingKey(rand.Text() + rand.Text() + "\n")
		if err := atomicfile.Write(proposal, key, atomicfile.SurvivePowerCut); err != nil {
			return err
		}
	}
	if k.fingerprint, err = external.Settle(ctx, "secret-key", key.Fingerprint()); err != nil {
		return err
	}
	switch {
	case k.fingerprint == key.Fingerprint() && source == proposal:
		if err := k.take(key); err != nil {
			return err
		}
	case k.fingerprint == key.Fingerprint():
		k.sealer.SetKey(key)
	case source != proposal:
		return fmt.Errorf("%s holds another key than that of the cluster's secrets; use a copy of another server's, or none, and this server asks the others for it", source)
	default:
		r.Log.Info("has no key for the cluster's secrets yet; it asks the other servers, or takes one with --secret-key")
	}
	return os.RemoveAll(proposal)
}

// take keeps a key that has been made here or by another server.
func (k *keyring) take(key auth.SealingKey) error {
	k.taking.Lock()
	defer k.taking.Unlock()
	if k.sealer.Key() != nil {
		return nil
	}
	if key.Fingerprint() != k.fingerprint {
		return errors.New("it is not the key of the cluster's secrets")
	}
	if err := atomicfile.Write(k.path, key, atomicfile.SurvivePowerCut); err != nil {
		return err
	}
	k.sealer.SetKey(key)
	return nil
}

// shareSecretKey gets the key from each new leader or gives it to that, whichever of the two lacks it.
func (r *running) shareSecretKey(ctx context.Context) error {
	for done := (*link.Client)(nil); ; {
		leader, err := r.agent.LeaderAfter(ctx, done)
		if err != nil {
			return err
		}
		if err := r.keyring.exchange(ctx, leader); err == nil {
			done = leader
		} else if !wake.Sleep(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
}

func (k *keyring) exchange(ctx context.Context, leader *link.Client) error {
	theirs, err := link.Ask[auth.SealingKey](ctx, leader, link.SecretKeyPath, nil)
	if err != nil {
		return err
	}
	if theirs != nil {
		return k.take(theirs)
	}
	if own := k.sealer.Key(); own != nil {
		_, err = link.Ask[auth.SealingKey](ctx, leader, link.SecretKeyPath, bytes.NewReader(own))
	}
	return err
}
