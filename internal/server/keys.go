package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// A keyKeeper is what a leader knows of the keys on the nodes' disks. Each node says so anew to each leader.
type keyKeeper struct {
	// wanted is notified when the nodes may have to hold other keys, and heard when one has said what it holds.
	wanted, heard wake.Broadcast
	// settled belongs to the goroutine that rotates. It holds what this term has stored in an external etcd.
	settled map[string]string

	mu sync.Mutex
	// holdings is by the hash of a node's key.
	holdings map[string]link.Holding
}

func (k *keyKeeper) holdingOf(node *state.Node) link.Holding {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.holdings[node.KeyHash]
}

func (k *keyKeeper) note(peer auth.Peer, holding link.Holding) {
	k.mu.Lock()
	k.holdings[auth.Digest(peer.PublicKey)] = holding
	k.mu.Unlock()
	k.heard.Notify()
}

// secretKeys returns those of the named keys that this server or another has.
func (l *Leader) secretKeys(named []string) (found []auth.SealingKey) {
	known := l.Sealer.Held()
	l.keys.mu.Lock()
	for _, holding := range l.keys.holdings {
		known = append(known, holding.SecretKeys...)
	}
	l.keys.mu.Unlock()
	for _, fingerprint := range named {
		if at := slices.Index(fingerprintsOf(known), fingerprint); at >= 0 {
			found = append(found, known[at])
		}
	}
	return found
}

func fingerprintsOf(keys []auth.SealingKey) (fingerprints []string) {
	for _, key := range keys {
		fingerprints = append(fingerprints, key.Fingerprint())
	}
	return fingerprints
}

// holds reports whether a node has just the keys that a rotation wants it to have.
func holds(v *store.View, rotation state.Rotation, name string, server bool, holding link.Holding) bool {
	switch rotation.Kind {
	case api.RotateCA:
		return slices.Equal(holding.Roots, rotation.Keys()) && (!server || slices.Equal(holding.Signing, rotation.Keys()) && holding.AdminToken != "")
	case api.RotateSecrets:
		return !server || slices.Equal(fingerprintsOf(holding.SecretKeys), rotation.Keys())
	default:
		token := state.Tokens.Get(v, control.AdminTokenName(name))
		return !server || token != nil && token.Hash == holding.AdminToken
	}
}

func (l *Leader) addNodeKeyRoute(ctx context.Context, mux *http.ServeMux, node *nodeLink) {
	mux.HandleFunc("POST "+link.KeysPath, link.Handler(ctx, func(w http.ResponseWriter, r *http.Request) (err error) {
		var holding link.Holding
		if err := json.NewDecoder(io.LimitReader(r.Body, 256<<10)).Decode(&holding); err != nil {
			return api.Problemf(http.StatusBadRequest, "read what the node holds: %v", err)
		}
		if !node.peer.Server {
			holding.SecretKeys = nil
		}
		l.keys.note(node.peer, holding)
		var order *link.KeyOrder
		if ended := l.keys.wanted.Until(r.Context(), func() bool {
			order, err = l.orderFor(node.peer, holding)
			return order != nil || err != nil
		}); ended != nil {
			return ended
		}
		// A deposed leader would have the node drop a key that the present one counts on.
		if err == nil {
			err = l.Term.Confirm(r.Context())
		}
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(order)
	}))
}

// orderFor returns what brings a node up to date, or nil. The leader passes on only what it has on its own disk.
func (l *Leader) orderFor(peer auth.Peer, holding link.Holding) (order *link.KeyOrder, err error) {
	var authority, secrets, admin bool
	keys := l.Sealer.Held()
	l.Store.Read(func(v *store.View) {
		lacks := func(kind api.RotationKind, own []string) bool {
			rotation := state.RotationOf(v, kind)
			return slices.Equal(own, rotation.Keys()) && !holds(v, rotation, peer.Name, peer.Server, holding)
		}
		authority, secrets, admin = lacks(api.RotateCA, l.Authority.Roots()), lacks(api.RotateSecrets, fingerprintsOf(keys)), lacks(api.RotateAdmin, nil)
	})
	if !authority && !secrets && !admin {
		return nil, nil
	}
	order = &link.KeyOrder{}
	if authority {
		order.Certificate, err = l.Authority.Issue(peer, l.CertificateLife)
	}
	// This server's own agent shares its keys, and would undo a later change of them.
	if authority && peer.Server && peer.Name != l.Name {
		order.Authority = l.Authority.Secret()
	}
	if secrets && peer.Name != l.Name {
		order.SecretKeys = keys
	}
	return order, err
}

// oldestRoot returns the fingerprint of the root by which every server can be verified, however far it is in a rotation.
func (l *Leader) oldestRoot() (fingerprint string) {
	fingerprint = l.Authority.Fingerprint()
	l.Store.Read(func(v *store.View) {
		if rotation := state.RotationOf(v, api.RotateCA); rotation.Step == api.StepSwitch {
			fingerprint = rotation.Old
		}
	})
	return fingerprint
}
