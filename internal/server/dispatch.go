package server

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A dispatcher turns commits into the nodes' deltas. It looks at each change once, and touches only the feeds that it concerns.
type dispatcher struct {
	sealer      *auth.Sealer
	generations generations
	// prompt sends what is for some nodes, and general what is for all.
	prompt, general *round

	// mu covers the feeds too, so that no delta has half of a commit.
	mu       sync.Mutex
	feeds    map[string]*feed
	bulletin link.Bulletin
	audience
	// unconfirmed holds the feeds whose network has changed since they were last told a generation, unless that is so for all.
	unconfirmed    map[*feed]bool
	allUnconfirmed bool
}

// generations is the part of control.Generations that a dispatcher tells.
type generations interface {
	Dispatch(generation int64, nodes ...string)
	Lose(node string)
}

func newDispatcher(sealer *auth.Sealer, generations generations) *dispatcher {
	d := &dispatcher{sealer: sealer, generations: generations, feeds: map[string]*feed{}, audience: newAudience(), unconfirmed: map[*feed]bool{}}
	d.prompt, d.general = newRound(), newRound()
	return d
}

func put[M any](into *map[string]*M, key string, message *M) {
	if *into == nil {
		*into = map[string]*M{}
	}
	(*into)[key] = message
}

// open returns a feed that begins with all that a node must know, given the edition of the bulletin that it has. It is called inside Store.Read.
func (d *dispatcher) open(v *store.View, node, edition string) *feed {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := newFeed(d, node, edition)
	d.feeds[node], d.unconfirmed[f] = f, true
	f.pending.Generation = state.ClusterOf(v).Generation
	d.generations.Dispatch(f.pending.Generation, node)
	for _, instance := range instancesOn(v, node) {
		f.assign(v, instance.ID, assignmentOf(instance))
	}
	d.introduce(v, f)
	for volume := range state.VolumesByNode.Each(v, node) {
		put(&f.pending.Volumes, volume.Key(), new(volume.Told()))
	}
	for _, host := range certifiedHosts(v) {
		certificate, _ := certificateOf(v, d.sealer, host) // as in observeCertificates
		put(&f.pending.Certificates, host, certificate)
	}
	if own := state.Nodes.Get(v, node); own != nil {
		f.orderReboot(own)
	}
	for restore := range state.Restores.Each(v) {
		f.pending.Restore = toldRestore(restore)
	}
	f.changed.Ring()
	return f
}

func (d *dispatcher) close(f *feed) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unfollow(f)
	delete(d.unconfirmed, f)
	delete(d.feeds, f.node)
	d.generations.Lose(f.node)
}

// instancesOn returns those that are on a node or on their way to it.
func instancesOn(v *store.View, node string) []*state.Instance {
	return slices.AppendSeq(slices.Collect(state.InstancesByNode.Each(v, node)), state.InstancesMigrating.Each(v, state.BoundKey(node)))
}

// tell changes a node's next delta, if it has a link.
func (d *dispatcher) tell(node string, change func(*feed)) {
	if f := d.feeds[node]; f != nil {
		change(f)
		d.prompt.add(f)
	}
}

func (d *dispatcher) tellAll(change func(*feed)) {
	for _, f := range d.feeds {
		change(f)
		d.general.add(f)
	}
}

func (d *dispatcher) observe(v *store.View, changes store.Changes) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.post(changes)
	d.observeEndpoints(v, changes)
	if len(d.feeds) > 0 {
		d.observeAssignments(v, changes)
		d.observeVolumes(changes)
		d.observeCertificates(v, changes)
	}
	for before, after := range state.Nodes.Changed(changes) {
		if after != nil && (before == nil || !before.Reboot.Ordered.Equal(after.Reboot.Ordered)) {
			d.tell(after.Name, func(f *feed) { f.orderReboot(after) })
		}
	}
	for _, after := range state.Restores.Changed(changes) {
		d.tellAll(func(f *feed) { f.pending.Restore = toldRestore(after) })
	}
	raised := false
	for before, after := range state.Clusters.Changed(changes) {
		raised = raised || before == nil || before.Generation != after.Generation
	}
	if raised {
		d.confirm(state.ClusterOf(v).Generation)
	}
}

// confirm asks the nodes whose network has changed to report a generation.
func (d *dispatcher) confirm(generation int64) {
	var asked []string
	ask := func(f *feed) { f.pending.Generation, asked = generation, append(asked, f.node) }
	if d.allUnconfirmed {
		d.tellAll(ask)
	}
	for f := range d.unconfirmed {
		d.tell(f.node, ask)
	}
	d.generations.Dispatch(generation, asked...)
	d.unconfirmed, d.allUnconfirmed = map[*feed]bool{}, false
}

func postRows[R store.Row, M link.Entry](b *link.Bulletin, section link.Section[M], table store.Table[R], changes store.Changes, messageOf func(*R) *M) {
	for before, after := range table.Changed(changes) {
		var message *M
		if after != nil {
			message = messageOf(after)
		}
		section.Post(b, (*cmp.Or(after, before)).Key(), message)
	}
}

// post keeps the bulletin.
func (d *dispatcher) post(changes store.Changes) {
	b, edition := &d.bulletin, d.bulletin.Edition()
	postRows(b, link.Peers, state.Nodes, changes, peerOf)
	postRows(b, link.Networks, state.Networks, changes, func(n *state.Network) *link.Network { return &n.Network })
	postRows(b, link.Services, state.Services, changes, func(s *state.Service) *link.Service { return &s.Service })
	postRows(b, link.Policies, state.Policies, changes, func(p *state.Policy) *link.Policy { return &p.Policy })
	d.allUnconfirmed = d.allUnconfirmed || b.Edition() != edition
	postRows(b, link.Images, state.Images, changes, func(i *state.Image) *link.Image { return &i.Image })
	// A template's image is kept even after its name has moved on.
	postRows(b, link.Images, state.Templates, changes, func(t *state.Template) *link.Image { return &t.Image })
	for before, after := range state.Revisions.Changed(changes) {
		if revision := cmp.Or(after, before); before == nil || after == nil {
			for name, image := range revision.Images {
				link.Images.Post(b, revision.Key()+"/"+name, map[bool]*link.Image{true: &image}[after != nil])
			}
		}
	}
	if b.Edition() != edition {
		d.tellAll(func(*feed) {})
	}
}

func peerOf(node *state.Node) *link.Peer {
	if node.Removed {
		return nil
	}
	return &link.Peer{Place: node.Machine.Place, Number: node.Number}
}

func (d *dispatcher) observeAssignments(v *store.View, changes store.Changes) {
	for before := range state.Templates.Changed(changes) {
		if before == nil || state.Templates.Get(v, before.Hash) != nil {
			continue
		}
		for _, f := range d.feeds {
			if f.templates[before.Hash] {
				delete(f.templates, before.Hash)
				put(&f.pending.Templates, before.Hash, nil)
				d.prompt.add(f)
			}
		}
	}
	placing := false
	for before, after := range state.Instances.Changed(changes) {
		id, was, is := cmp.Or(after, before).ID, hostsOf(before), hostsOf(after)
		placing = placing || after != nil && was == hosts{}
		if was == is && (is == hosts{} || sameAssignment(before, after)) {
			continue
		}
		for _, node := range was {
			d.tell(node, func(f *feed) { f.assign(v, id, nil) })
		}
		for _, node := range is {
			d.tell(node, func(f *feed) { f.assign(v, id, assignmentOf(after)) })
		}
	}
	if placing {
		d.prompt.placed(state.InstancesToPlace.Count(v, state.Yes) == 0)
	}
}

// hosts names the node that an instance is on, and the one that it moves to.
type hosts [2]string

func hostsOf(instance *state.Instance) hosts {
	if instance == nil {
		return hosts{}
	}
	return hosts{instance.Node, instance.Migration.To}
}

func assignmentOf(instance *state.Instance) *link.Assignment {
	if !instance.Withdrawing && instance.Ended.IsZero() {
		return &instance.Assignment
	}
	assignment := instance.Assignment
	if assignment.Over = !instance.Ended.IsZero(); instance.Withdrawing {
		assignment.Stop, assignment.Power, assignment.Generation = false, "", instance.Status.Generation
	}
	return &assignment
}

func sameAssignment(a, b *state.Instance) bool {
	return reflect.DeepEqual(assignmentOf(a), assignmentOf(b))
}

func (d *dispatcher) observeVolumes(changes store.Changes) {
	for before, after := range state.Volumes.Changed(changes) {
		if before != nil && after != nil && before.Node == after.Node && before.Told() == after.Told() {
			continue
		}
		if before != nil {
			d.tell(before.Node, func(f *feed) { put(&f.pending.Volumes, before.Key(), nil) })
		}
		if after != nil {
			d.tell(after.Node, func(f *feed) { put(&f.pending.Volumes, after.Key(), new(after.Told())) })
		}
	}
}

// certifiedHosts returns those for which there may be a certificate.
func certifiedHosts(v *store.View) []string {
	hosts := map[string]bool{}
	for _, host := range state.ServicesByHost.Values(v) {
		if _, service := state.TLSOf(v, host); service != nil {
			hosts[host] = true
		}
	}
	for certificate := range state.Certificates.Each(v) {
		hosts[certificate.Host] = true
	}
	return slices.Collect(maps.Keys(hosts))
}

// observeCertificates puts into the pending delta the certificates of the hosts that a commit concerns. It is called under mu.
func (d *dispatcher) observeCertificates(v *store.View, changes store.Changes) {
	hosts := map[string]bool{}
	for before, after := range state.Services.Changed(changes) {
		if before != nil && after != nil && before.SameRoutes(after) {
			continue
		}
		for _, route := range slices.Concat(cmp.Or(before, after).Routes, cmp.Or(after, before).Routes) {
			if route.TLS != (api.RouteTLS{}) {
				hosts[route.Host] = true
			}
		}
	}
	for before, after := range state.Certificates.Changed(changes) {
		hosts[cmp.Or(after, before).Host] = true
	}
	for host := range hosts {
		// One that cannot be opened still goes, with no key, and the ingress keeps the last that it could use.
		certificate, _ := certificateOf(v, d.sealer, host)
		d.allUnconfirmed = true
		d.tellAll(func(f *feed) { put(&f.pending.Certificates, host, certificate) })
	}
}
