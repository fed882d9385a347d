package server

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/buildinfo"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A listRequest asks for a page of what a tenant has.
type listRequest struct {
	Scope
	Paging
}

func (l *Leader) addClusterRoutes() {
	answer(l, route("GET /v1/version", "get-version", "The server's build"),
		func(context.Context, *struct{}) (api.Version, error) { return buildinfo.Get(), nil })
	answer(l, route("GET /v1/nodes", "list-nodes", "List the nodes"), func(_ context.Context, in *Paging) (api.Page[api.Node], error) {
		return read(l, func(v *store.View) (api.Page[api.Node], error) {
			return page(*in, state.Nodes.All(v), (*state.Node).Key, func(node *state.Node) api.Node { return nodeOf(v, node) })
		})
	})
	answer(l, route("GET /v1/networks", "list-networks", "List the networks"), func(_ context.Context, in *listRequest) (api.Page[api.Network], error) {
		return read(l, func(v *store.View) (api.Page[api.Network], error) {
			return page(in.Paging, state.Networks.All(v), (*state.Network).Key, func(network *state.Network) api.Network {
				return api.Network{Name: "default", Tenant: network.Tenant, Range: network.Range.String()}
			})
		})
	})
}

func nodeOf(v *store.View, node *state.Node) api.Node {
	machine, reserved := node.Machine, control.Reserved(v, node.Name)
	return api.Node{
		Name: node.Name, State: node.State, Labels: machine.Labels, Version: machine.Version, Architecture: machine.Architecture,
		CPU: float64(machine.MilliCPU) / 1000, Memory: api.Size(machine.Memory),
		CPUReserved: float64(reserved.MilliCPU) / 1000, MemoryReserved: reserved.Memory, Problems: problemsOf(v, node),
	}
}

func problemsOf(v *store.View, node *state.Node) (problems []string) {
	if node.Network.Error != "" {
		problems = append(problems, "cannot set up the network: "+node.Network.Error)
	}
	for _, key := range slices.Sorted(maps.Keys(node.Network.Blocked)) {
		_, name := link.SplitKey(key)
		problems = append(problems, name+" is not published: "+node.Network.Blocked[key])
	}
	for _, network := range state.Networks.All(v) {
		if at := slices.IndexFunc(node.Machine.Routes, network.Range.Overlaps); at >= 0 {
			problems = append(problems, fmt.Sprintf("its route to %s overlaps the cluster's range %s, so instances cannot reach those addresses", node.Machine.Routes[at], network.Range))
		}
	}
	return problems
}
