package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const (
	// cephTries is how many nodes one command is given to, each for at most cephPatience.
	cephTries    = 3
	cephPatience = 40 * time.Second
)

// A cephProxy has nodes run commands against one cluster, for a server may have neither the programs nor a route.
type cephProxy struct {
	l      *Leader
	name   string
	access link.CephAccess
	// once keeps a command from going to a second node.
	once bool
}

// cephNamed takes what state.FindCeph does.
func (l *Leader) cephNamed(name string) (cephProxy, error) {
	cluster, err := read(l, func(v *store.View) (*state.CephCluster, error) { return state.FindCeph(v, name) })
	if err != nil {
		return cephProxy{}, err
	}
	key, err := l.Sealer.Open(cluster.KeyLabel(), cluster.SealedKey)
	if err != nil {
		return cephProxy{}, api.Problemf(http.StatusConflict, "the key of %s cannot be opened: %v; give it again with `hostler ceph add`", cluster.Name, err)
	}
	return cephProxy{l: l, name: cluster.Name, access: link.CephAccess{FSID: cluster.FSID, Monitors: cluster.Monitors, User: cluster.User, Key: string(key)}}, nil
}

// candidates returns the node that has last got through, and then others at random.
func (p cephProxy) candidates() (names []string) {
	p.l.Store.Read(func(v *store.View) {
		for node := range state.NodesWithCeph.Each(v, state.Yes) {
			names = append(names, node.Name)
		}
	})
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	if at := slices.Index(names, p.through()); at > 0 {
		names[0], names[at] = names[at], names[0]
	}
	return names[:min(len(names), cephTries)]
}

// through returns the node that has last got through, or "".
func (p cephProxy) through() string {
	last, _ := p.l.cephGateways.Load(p.access.FSID)
	name, _ := last.(string)
	return name
}

// run returns the output of a command line, or a *link.CephFault. It may run more than once, since an answer can be lost.
func (p cephProxy) run(ctx context.Context, args ...string) ([]byte, error) {
	question, _ := json.Marshal(link.CephCommand{Access: p.access, Args: args})
	last := &link.CephFault{Message: link.NoCephNode, Unreached: true}
	for _, name := range p.candidates() {
		answer, err := p.runOn(ctx, name, question)
		if err == nil && (answer.Fault == nil || !answer.Fault.Unreached) {
			if p.l.cephGateways.Store(p.access.FSID, name); answer.Fault != nil {
				return []byte(answer.Output), answer.Fault
			}
			return []byte(answer.Output), nil
		}
		if err == nil {
			err = answer.Fault
		}
		p.l.cephGateways.CompareAndDelete(p.access.FSID, name)
		if last = (&link.CephFault{Message: fmt.Sprintf("from %s: %v", name, err), Unreached: true}); p.once || ctx.Err() != nil {
			break
		}
	}
	return nil, last
}

func (p cephProxy) runOn(ctx context.Context, name string, question []byte) (link.CephAnswer, error) {
	node, err := p.l.node(name)
	if err != nil {
		return link.CephAnswer{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, cephPatience)
	defer cancel()
	return link.Ask[link.CephAnswer](ctx, node.Client, link.CephPath, bytes.NewReader(question))
}

// A cephRunner is a cephProxy's run.
type cephRunner func(ctx context.Context, args ...string) ([]byte, error)

// askCeph runs a command whose output is JSON.
func askCeph[T any](ctx context.Context, run cephRunner, args ...string) (value T, err error) {
	output, err := run(ctx, append(args, "--format", "json")...)
	if err == nil && len(bytes.TrimSpace(output)) > 0 { // rbd prints nothing for some empty lists
		err = json.Unmarshal(output, &value)
	}
	return value, err
}

// problem puts what was tried before Ceph's own message. It returns nil for nil.
func (p cephProxy) problem(tried string, err error) error {
	fault, isFault := errors.AsType[*link.CephFault](err)
	switch {
	case !isFault:
		return err
	case fault.Unreached:
		return api.Problemf(http.StatusBadGateway, "cannot %s: the Ceph cluster %s is not reached: %s; check that its monitors are up, and that the nodes can reach them", tried, p.name, fault.Message)
	}
	return api.Problemf(http.StatusUnprocessableEntity, "cannot %s: the Ceph cluster %s says: %s", tried, p.name, fault.Message)
}

// A cephOutline is the part of `ceph osd dump` that says which cluster it is, and which pools it has.
type cephOutline struct {
	FSID  string `json:"fsid"`
	Pools []struct {
		ID   int64  `json:"pool"`
		Name string `json:"pool_name"`
	} `json:"pools"`
}

// outline refuses another cluster than the one that is meant. Ceph's programs take whichever answers.
func (p cephProxy) outline(ctx context.Context) (cephOutline, error) {
	outline, err := askCeph[cephOutline](ctx, p.run, "ceph", "osd", "dump")
	if err == nil && outline.FSID != p.access.FSID {
		err = api.Problemf(http.StatusUnprocessableEntity, "the monitors of %s belong to the cluster %s, and not to %s; check both with `ceph mon dump`", p.name, outline.FSID, p.access.FSID)
	}
	return outline, err
}
