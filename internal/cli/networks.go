package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/policy"
)

func (a *app) network() *cobra.Command {
	var spec api.NetworkSpec
	create := a.simple("create NAME --range CIDR", "Make a network that stays until it is removed", cobra.NoFileCompletions,
		func(c *client.Client, ctx context.Context, name string) error {
			return c.CreateNetwork(ctx, name, spec)
		})
	create.Flags().StringVar(&spec.Range, "range", "", "its addresses, like 10.5.0.0/24")
	create.Flags().BoolVar(&spec.Floating, "floating", false, "the range is a spare part of the nodes' own network, for floating addresses")
	return group("network", "Manage networks",
		lister(a, "List networks", (*client.Client).Networks, "NAME RANGE KIND USED-BY", func(n api.Network) []string {
			return []string{n.Name, n.Range, map[bool]string{false: "overlay", true: "floating"}[n.Floating], strings.Join(n.UsedBy, ",")}
		}),
		create,
		a.simple("rm NAME", "Remove a network that nothing uses", completeNames(a, (*client.Client).Networks, func(n api.Network) string { return n.Name }), (*client.Client).RemoveNetwork))
}

func (a *app) reach() *cobra.Command {
	command := &cobra.Command{
		Use: "reach [-f FILE] FROM TO PORT", Short: "Exit 0 and print the rule if a connection is allowed, and exit 1 if not", Args: arity(3, 3), ValidArgsFunction: a.completeRefs(1),
		Example: "  hostler reach shop/web shop/db 5432\n  hostler reach -f shop.yaml web api.example.com 443\n  hostler reach outside shop/dns 53/udp",
	}
	from := sourceFlags(command, "ask of this blueprint or Compose file, with no cluster; may be repeated, and bare names are the first one's")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		var verdict api.Reachability
		if len(from.paths) > 0 {
			if verdict, err = a.reachInFiles(command.Context(), from, args); err != nil {
				return badInput(err)
			}
		} else if err := a.connected(func(ctx context.Context, c *client.Client, _ []string) (err error) {
			verdict, err = c.Reach(ctx, args[0], args[1], args[2])
			return err
		})(command, args); err != nil {
			return err
		}
		if err = show(a, verdict, func() {
			say("%s: %s", map[bool]string{true: "allowed", false: "dropped"}[verdict.Allowed], verdict.Reason)
		}); verdict.Allowed {
			return err
		}
		return &exit{statusFailed, err}
	}
	return command
}

func (a *app) reachInFiles(ctx context.Context, from *sources, args []string) (api.Reachability, error) {
	files, err := from.load(ctx)
	if err != nil {
		return api.Reachability{}, err
	}
	var blueprints []api.Blueprint
	for _, file := range files {
		if file.Tenancy != nil {
			return api.Reachability{}, badInputf("a file holds tenants or partitions; name a blueprint")
		}
		spec := file.Blueprint
		spec.Tenant = cmp.Or(spec.Tenant, a.tenant, api.DefaultTenant)
		if slices.ContainsFunc(blueprints, func(b api.Blueprint) bool { return b.Name == spec.Name && b.Tenant == spec.Tenant }) {
			return api.Reachability{}, badInputf("two of the files are the blueprint %s; name one", spec.Name)
		}
		blueprints = append(blueprints, spec)
	}
	return policy.WorldOf(blueprints).Reach(policy.Question{Tenant: blueprints[0].Tenant, Blueprint: blueprints[0].Name, From: args[0], To: args[1], Port: args[2]})
}
