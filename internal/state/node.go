package state

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
)

// The indexes of nodes.
var (
	NodesByNumber = Nodes.Index(func(n *Node) string { return fmt.Sprint(n.Number) })
	NodesUnlinked = Nodes.Index(func(n *Node) string { return when(!n.Linked, Yes) })
	// NodesAwaited holds those that were up a moment ago, and have no link.
	NodesAwaited = Nodes.Index(func(n *Node) string { return when(!n.Linked && n.State == api.NodeUp, Yes) })
	NodesServing = Nodes.Index(func(n *Node) string { return when(n.Machine.Server != "" && !n.Removed, Yes) })
	// NodesTroubled holds those that cannot put all of their network in force.
	NodesTroubled   = Nodes.Index(func(n *Node) string { return when(n.Network.Error != "" || len(n.Network.Blocked) > 0, Yes) })
	NodesDraining   = Nodes.Index(func(n *Node) string { return when(n.Draining, Yes) })
	NodesByOriginal = Nodes.IndexEach(func(n *Node) []string { return n.Originals })
)

// A Node is a machine that has joined.
type Node struct {
	Name   string `json:"name"`
	Number int    `json:"number"`
	// KeyHash identifies the one key that may speak under the name.
	KeyHash string `json:"key_hash"`
	// State is up, suspect or down. It lags Linked, which says that the present leader has a complete report.
	State    api.NodeState `json:"state"`
	Linked   bool          `json:"linked,omitempty"`
	Frozen   bool          `json:"frozen,omitempty"`
	Draining bool          `json:"draining,omitempty"`
	// Cold has a drain shut VMs down before it moves them.
	Cold bool `json:"cold,omitempty"`
	// Removed marks a record that only waits for its instances to be given up.
	Removed bool `json:"removed,omitempty"`
	// PoweredOff is an admin's word that nothing runs there, so that exclusive instances need not wait either.
	PoweredOff bool `json:"powered_off,omitempty"`
	// Partition, Labels and Overcommit are an admin's settings. An empty label hides one of the machine's own.
	Partition  string             `json:"partition,omitempty"`
	Labels     map[string]string  `json:"labels,omitempty"`
	Overcommit api.Overcommit     `json:"overcommit,omitzero"`
	Machine    link.Machine       `json:"machine"`
	Network    link.NetworkStatus `json:"network"`
	Reboot     Reboot             `json:"reboot,omitzero"`
	Originals  []string           `json:"originals,omitempty"`
	// Epoch is that of the latest restore since which it has said what it has.
	Epoch int64 `json:"epoch,omitempty"`
	// Outage is the sequence number of the event that has told of its loss, until it is back.
	Outage uint64 `json:"outage,omitempty"`
	// KeptFor is the key of its group if it is a machine that a pool leases whole. Spent says that it has had its one instance.
	KeptFor string `json:"kept_for,omitempty"`
	Spent   bool   `json:"spent,omitempty"`
}

// Key implements store.Row.
func (n Node) Key() string { return n.Name }

// AllLabels returns the labels of the node's machine, with those that an admin has set since.
func (n Node) AllLabels() map[string]string {
	all := map[string]string{}
	maps.Copy(all, n.Machine.Labels)
	maps.Copy(all, n.Labels)
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	return all
}

// Condition returns the node's state as users see it.
func (n Node) Condition() api.NodeState {
	switch {
	case n.State != api.NodeUp:
		return n.State
	case !n.Linked:
		return api.NodeSuspect
	case n.Draining:
		return api.NodeDraining
	case n.Frozen:
		return api.NodeFrozen
	}
	return api.NodeUp
}

// Members returns the nodes that have not been removed.
func Members(v *store.View) []*Node {
	return slices.DeleteFunc(Nodes.All(v), func(node *Node) bool { return node.Removed })
}

// Servers returns the HOST:PORT of each server.
func Servers(v *store.View) (addresses []string) {
	for _, node := range NodesServing.Find(v, Yes) {
		addresses = append(addresses, node.Machine.Server)
	}
	return addresses
}

// FindNode returns a copy of a node's record, or the error for a name that there is none under.
func FindNode(v *store.View, name string) (Node, error) {
	if node := Nodes.Get(v, name); node != nil && !node.Removed {
		return *node, nil
	}
	// No name is suggested: those of nodes differ by a digit, and the command may be one that removes it.
	return Node{}, api.Problemf(http.StatusNotFound, "there is no node %.80q; `hostler node ls` lists those that exist", name)
}

// A RemovedKey is that of a node which may not come back.
type RemovedKey struct {
	Hash string `json:"hash"`
}

// Key implements store.Row.
func (k RemovedKey) Key() string { return k.Hash }

// A JoinToken lets machines join. Only its hash is stored.
type JoinToken struct {
	ID      string    `json:"id"`
	Hash    string    `json:"hash"`
	Server  bool      `json:"server,omitempty"`
	Expires time.Time `json:"expires"`
	Revoked bool      `json:"revoked,omitempty"`
	// Machine is the only name that may join with it, if it is set, and KeyHash the key that has.
	Machine string `json:"machine,omitempty"`
	KeyHash string `json:"key_hash,omitempty"`
}

// Key implements store.Row.
func (t JoinToken) Key() string { return t.ID }
