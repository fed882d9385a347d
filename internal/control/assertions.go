package control

import (
	"cmp"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/policy"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// Declared returns the blueprints as they were last applied. The nodes' rules may be behind these, and an
// assertion that was judged by those could be broken by two applies in quick succession.
func Declared(v *store.View) (cluster policy.Cluster) {
	for _, blueprint := range state.Blueprints.All(v) {
		if !blueprint.Deleting {
			cluster.Blueprints = append(cluster.Blueprints, blueprint.Spec)
		}
	}
	slices.SortFunc(cluster.Blueprints, func(a, b api.Blueprint) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Name, b.Name))
	})
	for _, node := range state.Members(v) {
		cluster.Nodes = append(cluster.Nodes, node.Machine.Addresses...)
	}
	return cluster
}
