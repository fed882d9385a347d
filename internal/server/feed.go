package server

import (
	"cmp"
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/hostler/hostler/internal/auth"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// A feed turns commits into one node's deltas. What changes while a delta is
// being sent merges into the next, so a slow node holds up nobody.
type feed struct {
	node    string
	changed wake.Bell
	sealer  *auth.Sealer

	mu      sync.Mutex
	pending link.Delta
	// templates holds the hashes of those that the node has, or is about to get.
	templates map[string]bool
}

func newFeed(node string) *feed {
	return &feed{node: node, changed: wake.NewBell(), pending: link.Delta{Full: true}, templates: map[string]bool{}}
}

func put[M any](into *map[string]*M, key string, message *M) {
	if *into == nil {
		*into = map[string]*M{}
	}
	(*into)[key] = message
}

// project puts into a delta each changed row whose message differs from what it was. A nil message is none.
func project[R store.Row, M any](into *map[string]*M, table store.Table[R], changes store.Changes, messageOf func(*R) *M) {
	for before, after := range table.Changed(changes) {
		var was, is *M
		if before != nil {
			was = messageOf(before)
		}
		if after != nil {
			is = messageOf(after)
		}
		if !reflect.DeepEqual(was, is) {
			put(into, (*cmp.Or(after, before)).Key(), is)
		}
	}
}

func (f *feed) observe(v *store.View, changes store.Changes) {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := &f.pending
	project(&d.Assignments, state.Instances, changes, f.assignment)
	project(&d.Endpoints, state.Instances, changes, endpointOf)
	project(&d.Volumes, state.Volumes, changes, f.volume)
	project(&d.Peers, state.Nodes, changes, peerOf)
	for before, after := range state.Nodes.Changed(changes) {
		if after == nil || after.Name != f.node {
			continue
		}
		if after.Reboot.Ordered.IsZero() {
			d.Reboot = nil
		} else if before == nil || !before.Reboot.Ordered.Equal(after.Reboot.Ordered) {
			d.Reboot = &after.Reboot.Order
		}
	}
	for before, after := range state.Clusters.Changed(changes) {
		if before == nil || before.Generation != after.Generation {
			d.Generation = after.Generation
		}
	}
	project(&d.Networks, state.Networks, changes, func(n *state.Network) *link.Network { return &n.Network })
	project(&d.Services, state.Services, changes, func(s *state.Service) *link.Service { return &s.Service })
	project(&d.Policies, state.Policies, changes, func(p *state.Policy) *link.Policy { return &p.Policy })
	project(&d.Images, state.Images, changes, func(i *state.Image) *link.Image { return &i.Image })
	// A template's image is kept even after its name has moved on.
	project(&d.Images, state.Templates, changes, func(t *state.Template) *link.Image { return &t.Image })
	for before, after := range state.Revisions.Changed(changes) {
		if revision := cmp.Or(after, before); before == nil || after == nil {
			for name, image := range revision.Images {
				put(&d.Images, revision.Key()+"/"+name, map[bool]*link.Image{true: &image}[after != nil])
			}
		}
	}
	for before := range state.Templates.Changed(changes) {
		if before != nil && f.templates[before.Hash] && state.Templates.Get(v, before.Hash) == nil {
			delete(f.templates, before.Hash)
			put(&d.Templates, before.Hash, nil)
		}
	}
	// A node is sent only the templates that it runs, for they hold files and variables.
	for _, after := range state.Instances.Changed(changes) {
		if after == nil || f.assignment(after) == nil || f.templates[after.Template] {
			continue
		}
		if template := state.Templates.Get(v, after.Template); template != nil {
			f.templates[template.Hash] = true
			put(&d.Templates, template.Hash, &template.Template)
		}
	}
	f.observeCertificates(v, changes)
	f.observeRestore(changes)
	if !d.Empty() {
		f.changed.Ring()
	}
}

func (f *feed) assignment(instance *state.Instance) *link.Assignment {
	if instance.Node != f.node && instance.Migration.To != f.node {
		return nil
	}
	assignment := instance.Assignment
	if instance.Withdrawing {
		assignment.Stop, assignment.Power, assignment.Generation = false, "", instance.Status.Generation
	}
	return &assignment
}

func endpointOf(instance *state.Instance) *link.Endpoint {
	if instance.Node == "" || instance.Lost {
		return nil
	}
	endpoint := &link.Endpoint{
		Workload: instance.Workload, Index: instance.Index, Node: instance.Node, Interfaces: instance.Interfaces,
		Ready: instance.IsBalanced(), Leaving: instance.Leaving, Pooled: instance.Pooled, Bound: instance.Migration.To,
	}
	if instance.Mated {
		endpoint.Lease = instance.Lease
	}
	if instance.IsLent() {
		endpoint.Holder = instance.Holder
	}
	return endpoint
}

func peerOf(node *state.Node) *link.Peer {
	if node.Removed {
		return nil
	}
	return &link.Peer{Place: node.Machine.Place, Number: node.Number, Silent: node.State != api.NodeUp}
}

// answer answers a beat, with a lease unless that is 0.
func (f *feed) answer(lease time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending.Beat, f.pending.Lease = true, max(f.pending.Lease, lease)
	f.changed.Ring()
}

func (f *feed) take() (delta link.Delta) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delta, f.pending = f.pending, link.Delta{}
	return delta
}

func (f *feed) sendAll(ctx context.Context, conn *link.ServerConn) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-f.changed:
		}
		if delta := f.take(); !delta.Empty() {
			if err := conn.Send(delta); err != nil {
				return err
			}
		}
	}
}
