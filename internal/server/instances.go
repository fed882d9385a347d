package server

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// ByID is the parameter that picks an instance or an operation.
type ByID struct {
	ID string `path:"id"`
}

type (
	instancesRequest struct {
		Coverage
		Paging
		Node  string `query:"node" doc:"Only those on this node."`
		State string `query:"state" enum:"pending,starting,running,paused,stopping,stopped,succeeded,failed,lost,troubled" doc:"Only those in this state. Troubled are those that the summary counts as such."`
		Match string `query:"match" maxLength:"300" doc:"Only those with this in their name, ID, tenant or node."`
		Ref   string `query:"ref" doc:"Only those of a blueprint, a service or an instance: shop, shop/web, shop/web-0 or an ID."`
	}
	whyRequest struct {
		Scope
		Ref string `query:"ref" required:"true" doc:"shop, shop/web, shop/web-0 or an instance's ID."`
	}
)

func (in *instancesRequest) named() (string, string) { return in.Tenant, in.Ref }
func (in *whyRequest) named() (string, string)       { return in.Tenant, in.Ref }

func (l *Leader) addInstanceRoutes() {
	answer(l, route("GET /v1/instances", "list-instances", "List instances"), l.listInstances)
	answer(l, route("GET /v1/instances/{id}", "get-instance", "Get an instance, with its template"), l.getInstance)
	answer(l, route("GET /v1/summary", "summarize", "Count the instances, and name the workloads that need attention"), l.summarize)
	answer(l, route("GET /v1/why", "why", "Explain the state of a blueprint, a workload, an instance or a lease"), l.why)
}

func (l *Leader) listInstances(ctx context.Context, in *instancesRequest) (api.Page[api.Instance], error) {
	caller, covers := callerOf(ctx), in.covers(ctx)
	shown, err := read(l, func(v *store.View) (api.Page[api.Instance], error) {
		var instances []*state.Instance
		if in.Ref == "" {
			instances = slices.DeleteFunc(slices.Collect(state.Instances.Each(v)), func(i *state.Instance) bool { return !covers(i.Tenant) && !covers(i.Holder) })
		} else if target, err := state.Resolve(v, in.Tenant, in.Ref); err == nil {
			instances = target.Instances(v)
		} else {
			return api.Page[api.Instance]{}, err
		}
		instances = slices.DeleteFunc(instances, func(i *state.Instance) bool { return in.Ref != i.ID && !listed(v, i) || !in.picks(v, caller, i) })
		item := func(i *state.Instance) api.Instance { return l.withUsage(instanceFor(v, caller, i), i) }
		if in.Ref == "" {
			return pageOfUnordered(in.Paging, instances, appendListKey, item)
		}
		return page(in.Paging, instances, func(i *state.Instance) string { return string(appendListKey(nil, i)) }, item)
	})
	return shown, cmp.Or(err, l.addReasons(shown.Items, sightOf(ctx)))
}

// appendListKey appends what sorts as state.ByName does. A space comes before every character of a name, as the end of one does.
func appendListKey(key []byte, i *state.Instance) []byte {
	for _, name := range []string{i.Tenant, i.Blueprint, i.Workload.Workload} {
		key = append(append(key, name...), ' ')
	}
	for _, number := range []int64{int64(i.Index), int64(i.Rank()), math.MaxInt64 - i.Created.UnixMilli()} {
		key = binary.BigEndian.AppendUint64(key, uint64(number))
	}
	return append(key, i.ID...)
}

// listed reports whether an instance is more than a record that waits to be cleared away.
func listed(v *store.View, i *state.Instance) bool {
	return (!i.Lost || state.Services.Get(v, i.WorkloadKey()) != nil) && (!i.Stop || i.Ended.IsZero())
}

func (in *instancesRequest) picks(v *store.View, caller api.Caller, i *state.Instance) bool {
	if in.Node != "" && i.Node != in.Node || in.Match != "" && !strings.Contains(i.Tenant+":"+i.Name()+" "+i.ID+" "+i.Node, strings.ToLower(in.Match)) {
		return false
	}
	if in.State == "" {
		return true
	}
	shown := standingOf(v, veiled(caller, i))
	return string(shown.State) == in.State || in.State == "troubled" && !i.Lost && isTroubled(i, shown)
}

// addReasons says why the pending instances wait. That changes too often to be stored.
func (l *Leader) addReasons(instances []api.Instance, sees api.Sight) error {
	waits := func(i api.Instance) bool { return i.State == api.StatePending && i.Reason == "" }
	if !slices.ContainsFunc(instances, waits) {
		return nil
	}
	return l.consult(func(cluster *schedule.Cluster) {
		for at, instance := range instances {
			if waits(instance) {
				instances[at].Reason = cluster.Reason(instance.ID, time.Now(), sees).Text
			}
		}
	})
}

func (l *Leader) getInstance(ctx context.Context, in *ByID) (api.Instance, error) {
	shown, err := read(l, func(v *store.View) ([]api.Instance, error) {
		instance, err := state.FindInstance(v, in.ID)
		if err != nil {
			return nil, err
		}
		shown := l.withUsage(instanceOf(v, instance), instance)
		shown.Spec = &state.Templates.Get(v, instance.Template).Spec
		return []api.Instance{shown}, nil
	})
	if err != nil {
		return api.Instance{}, err
	}
	err = l.addReasons(shown, sightOf(ctx))
	return shown[0], err
}

func instanceOf(v *store.View, i *state.Instance) api.Instance {
	template, status, stands := state.Templates.Get(v, i.Template), i.Status, standingOf(v, i)
	shown := api.Instance{
		ID: i.ID, Name: i.Name(), Tenant: i.Tenant, Blueprint: i.Blueprint, Workload: i.Workload.Workload, Index: i.Index,
		Kind: template.Spec.Kind, Image: template.Spec.Image, Digest: template.Image.Digest, Node: i.Node,
		State: stands.State, Ready: stands.Ready, PID: status.PID, Restarts: status.Restarts, Reason: stands.Reason,
		LastExit: stands.LastExit, Created: i.Created, Started: status.Started, Devices: i.Devices, Try: i.Try, Lease: i.Lease,
		Console: status.Console, MovingTo: i.Migration.To,
	}
	if node := state.Nodes.Get(v, i.Node); node != nil && shown.Kind == api.KindVM {
		shown.Emulated = node.Machine.Traits[api.TraitKVM] != "true"
	}
	shown.Address = link.FirstAddress(i.Interfaces)
	for _, face := range i.Interfaces {
		shown.Interfaces = append(shown.Interfaces, api.Interface{Network: link.NetworkName(face.Network), Address: face.Address.String()})
	}
	if node := state.Nodes.Get(v, i.Node); node != nil && template.Spec.HostNetwork {
		shown.Address, shown.Interfaces = cmp.Or(node.Machine.Address, netip.AddrFrom4([4]byte{127, 0, 0, 1})).String(), nil
	}
	if service := state.Services.Get(v, i.WorkloadKey()); service != nil {
		if shown.Ports = service.Publish; i.Index < len(service.Floating) && !i.Lost {
			shown.Floating = service.Floating[i.Index].Address.String()
		}
	}
	return shown
}

// A standing is as much of an api.Instance as counting and choosing need.
type standing struct {
	State    api.State
	Ready    bool
	Reason   string
	LastExit *api.Exit
}

func standingOf(v *store.View, i *state.Instance) standing {
	status := &i.Status
	shown := standing{status.State, i.Ready(), cmp.Or(status.Reason, control.RestoreWait(v, i).Text, control.VolumeWait(v, i).Text), status.LastExit}
	switch node := state.Nodes.Get(v, i.Node); {
	case node == nil, !i.Ended.IsZero():
	case i.Lost:
		shown.State, shown.Reason = api.StateLost, "it was given up when its node went silent, and is removed when that is back"
	case node.State == api.NodeDown:
		if shown.State, shown.Ready, shown.Reason = api.StateLost, false, "its node "+node.Name+" has gone silent"; i.Precious {
			shown.Reason += "; its disks are there, so bring that back, or give them up with `hostler vm rm`"
		} else if control.IsTied(v, i) && node.Removed {
			shown.Reason += "; its volumes were there, so give them up with `hostler volume rm`"
		} else if control.IsTied(v, i) {
			shown.Reason += "; its volumes are there, so bring that back, or give them up with `hostler node rm --force` and `hostler volume rm`"
		}
	case i.Stop && (status.State != api.StateStopping || i.Evicted != ""):
		shown.State, shown.Reason = api.StateStopping, i.Evicted
	case !i.Stop && !i.Heard() && (i.Power == link.PowerStopped || status.State == api.StateStopping && i.Booted):
		shown.State, shown.Reason = api.StateStopping, ""
	case !i.Stop && !i.Heard():
		shown.State, shown.Reason = api.StateStarting, ""
	case node.State == api.NodeSuspect:
		shown.Reason = "this is as last reported, since its node " + node.Name + " is silent"
	case status.Stalled:
		shown.Reason = state.StalledReason
	case i.Migration.ID != "":
		shown.Reason = "it is on its way to " + i.Migration.To
	case i.Leaving && !i.Stop:
		shown.Reason = "it serves until its replacement is ready"
	}
	return shown
}
