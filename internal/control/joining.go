package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// deadTokenMemory is how long an expired token is kept, so that its user is told that it expired.
const deadTokenMemory = 7 * 24 * time.Hour

// CreateJoinToken stores a new token, and returns its record and its secret.
func (c *Controller) CreateJoinToken(ctx context.Context, server bool, ttl time.Duration) (state.JoinToken, string, error) {
	token, secret := newJoinToken(now().Add(ttl))
	token.Server = server
	return token, secret, c.store.Update(ctx, func(tx *store.Tx) error {
		for _, old := range state.JoinTokens.All(tx.View) {
			if time.Since(old.Expires) > deadTokenMemory && !tx.Full() {
				state.JoinTokens.Delete(tx, old.ID)
			}
		}
		state.JoinTokens.Put(tx, token)
		return nil
	})
}

func newJoinToken(expires time.Time) (_ state.JoinToken, secret string) {
	secret = auth.NewToken()
	return state.JoinToken{ID: auth.JoinTokenID(secret), Hash: auth.HashToken(secret), Expires: expires}, secret
}

// RevokeJoinToken makes a token useless. Machines that have joined with it stay.
func (c *Controller) RevokeJoinToken(ctx context.Context, id string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		token := state.JoinTokens.Get(tx.View, id)
		if token == nil {
			return api.Problemf(http.StatusNotFound, "there is no join token %.40q; `hostler node token ls` lists those that exist", id)
		}
		revoked := *token
		revoked.Revoked = true
		state.JoinTokens.Put(tx, revoked)
		return nil
	})
}

// CheckJoinToken returns the record of a secret that is good for joining.
func CheckJoinToken(v *store.View, secret string) (*state.JoinToken, error) {
	const advice = "; make a new one with `hostler node token`"
	switch token := state.JoinTokens.Get(v, auth.JoinTokenID(secret)); {
	case token == nil || token.Hash != auth.HashToken(secret):
		return nil, api.Problemf(http.StatusUnauthorized, "the cluster does not know the join token"+advice)
	case token.Revoked:
		return nil, api.Problemf(http.StatusUnauthorized, "the join token has been revoked"+advice)
	case time.Now().After(token.Expires):
		return nil, api.Problemf(http.StatusUnauthorized, "the join token expired at %s"+advice, token.Expires.Format(time.RFC3339))
	default:
		return token, nil
	}
}

// Enroll binds a node's name to its key, and notes where it will serve, if it will. It can be repeated.
func (c *Controller) Enroll(ctx context.Context, secret, name, key, server string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		token, err := CheckJoinToken(tx.View, secret)
		if err != nil {
			return err
		}
		if state.RemovedKeys.Get(tx.View, key) != nil {
			return api.Problemf(http.StatusGone, "this node has been removed from the cluster")
		}
		node, err := admit(tx, name, key)
		if err == nil && token.Machine != "" {
			err = useUp(tx, *token, &node)
		}
		if node.Machine.Server = server; err == nil {
			state.Nodes.Put(tx, node)
		}
		return err
	})
}

// useUp binds a machine's token to the first key that joins with it.
func useUp(tx *store.Tx, token state.JoinToken, node *state.Node) error {
	m := state.Machines.Get(tx.View, token.Machine)
	if m == nil || m.Name != node.Name || cmp.Or(token.KeyHash, node.KeyHash) != node.KeyHash {
		return api.Problemf(http.StatusUnauthorized, "the join token is for one use, by the machine %s; make another with `hostler node token`", token.Machine)
	}
	if token.KeyHash = node.KeyHash; m.Whole {
		node.KeptFor = m.Group.WorkloadKey()
	}
	state.JoinTokens.Put(tx, token)
	return nil
}

// admit returns the record of the node with a name and a key, which is new if the name is free.
func admit(tx *store.Tx, name, key string) (state.Node, error) {
	switch known := state.Nodes.Get(tx.View, name); {
	case known != nil && known.Removed:
		return state.Node{}, api.Problemf(http.StatusConflict, "the name %s is in use until the exclusive instances of its last node are sure to have stopped; if that machine is off, say so with `hostler node rm --powered-off %[1]s`", name)
	case known != nil && known.KeyHash != key:
		return state.Node{}, api.Problemf(http.StatusConflict, "the name %s is already in use by another machine; choose another with --name, or run `hostler node rm %[1]s` if that one is gone", name)
	case known != nil:
		return *known, nil
	}
	cluster := state.ClusterOf(tx.View)
	number, found := nextNumber(&cluster.LastNode, link.MaxNodes, func(number string) bool { return state.NodesByNumber.Count(tx.View, number) > 0 })
	if !found {
		return state.Node{}, api.Problemf(http.StatusConflict, "the cluster has %d nodes, which is its limit; `hostler node rm` makes room", link.MaxNodes)
	}
	state.Clusters.Put(tx, cluster)
	return state.Node{Name: name, KeyHash: key, Number: number, State: api.NodeSuspect}, nil
}

// nextNumber goes round from 1 to most, so that a number that has just been freed is the last to be used again.
func nextNumber(last *int, most int, taken func(string) bool) (int, bool) {
	for range most {
		if *last = *last%most + 1; !taken(fmt.Sprint(*last)) {
			return *last, true
		}
	}
	return 0, false
}
