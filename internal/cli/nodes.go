package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/auth"
)

// simple returns a command that takes one name and prints nothing.
func (a *app) simple(use, short string, names cobra.CompletionFunc, act func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: arity(1, 1), ValidArgsFunction: names,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error { return act(c, ctx, args[0]) }),
	}
}

// lister returns an ls command.
func lister[T any](a *app, short string, list func(*client.Client, context.Context) ([]T, error), headings string, cells func(T) []string) *cobra.Command {
	return &cobra.Command{
		Use: "ls", Short: short, Args: arity(0, 0),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			items, err := list(c, ctx)
			if err != nil {
				return err
			}
			return showTable(a, items, headings, cells)
		}),
	}
}

func (a *app) node() *cobra.Command {
	names := completeNames(a, (*client.Client).Nodes, func(n api.Node) string { return n.Name })
	drain := &cobra.Command{Use: "drain NODE", Short: "Move a node's instances to others, each started before the old one stops", Args: arity(1, 1), ValidArgsFunction: names}
	perform := a.operating(drain)
	drain.RunE = func(command *cobra.Command, args []string) error {
		return perform(command.Context(), func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			return c.DrainNode(command.Context(), args[0], options)
		})
	}
	return group("node", "Manage the cluster's machines",
		lister(a, "List nodes", (*client.Client).Nodes, "NAME STATE ROLE ADDRESS INSTANCES CPU MEMORY DISK-FREE VERSION PROBLEMS", func(n api.Node) []string {
			return []string{
				n.Name, string(n.State), string(n.Role), n.Address, strconv.Itoa(n.Instances), fmt.Sprintf("%v/%v", n.CPUReserved, n.CPU),
				n.MemoryReserved.Rounded() + "/" + n.Memory.Rounded(), strings.TrimPrefix(n.DiskFree.Rounded(), "0B"), n.Version, strings.Join(n.Problems, "; "),
			}
		}),
		a.joinToken(),
		a.simple("freeze NODE", "Keep new instances off a node", names, (*client.Client).FreezeNode),
		drain,
		a.simple("resume NODE", "Let a frozen or drained node take work again", names, (*client.Client).ResumeNode),
		a.removeNode(names))
}

func (a *app) removeNode(names cobra.CompletionFunc) *cobra.Command {
	var options client.RemoveOptions
	command := a.simple("rm NODE", "Drain a node if it is up, and lock it out", names, func(c *client.Client, ctx context.Context, name string) error {
		nodes, err := c.Nodes(ctx)
		if err != nil {
			return err
		}
		onlyServer := !slices.ContainsFunc(nodes, func(n api.Node) bool { return n.Name != name && n.Role != api.RoleNode })
		if options == (client.RemoveOptions{}) && !onlyServer && slices.ContainsFunc(nodes, func(n api.Node) bool {
			return n.Name == name && n.Instances > 0 && n.State != api.NodeSuspect && n.State != api.NodeDown
		}) {
			drain, err := c.DrainNode(ctx, name, client.ChangeOptions{})
			if err == nil {
				err = a.await(ctx, c, drain.ID)
			}
			if err != nil {
				return fmt.Errorf("%w\n%s is still in the cluster; --force removes it without a drain", err, name)
			}
		}
		if err = c.RemoveNode(ctx, name, options); err == nil && slices.ContainsFunc(nodes, func(n api.Node) bool { return n.Name == name && n.Role != api.RoleNode }) {
			note("the token in the admin.json of %s is revoked, in its copies too; use another server's", name)
		}
		return err
	})
	command.Flags().BoolVar(&options.Force, "force", false, "do not drain it first, and remove it even if it has the last copy of an image")
	command.Flags().BoolVar(&options.PoweredOff, "powered-off", false, "vouch that the machine is off, so that its exclusive instances start elsewhere at once")
	return command
}

func (a *app) joinToken() *cobra.Command {
	command := &cobra.Command{Use: "token", Short: "Print a token with which machines can join", Args: arity(0, 0)}
	server := command.Flags().Bool("server", false, "they join as servers")
	ttl := command.Flags().Duration("ttl", api.DefaultJoinTokenTTL.Std(), "how long it lasts")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		if *ttl <= 0 {
			return badInputf("--ttl must be above zero, like 10m or 24h")
		}
		token, err := c.CreateJoinToken(ctx, api.JoinTokenRequest{Server: *server, TTL: api.Duration(*ttl)})
		if err != nil {
			return err
		}
		if parsed, _ := auth.ParseJoinToken(token.Token); strings.HasPrefix(parsed.Servers[0], "127.") {
			note("warning: the server's address is %s, which no other machine can reach; start it with --listen or --advertise", parsed.Servers[0])
		}
		return show(a, token, func() { say("%s", token.Token) })
	})
	command.AddCommand(
		lister(a, "List the tokens that are still good", (*client.Client).JoinTokens, "ID JOINS-AS EXPIRES", func(t api.JoinToken) []string {
			return []string{t.ID, map[bool]string{false: "node", true: "server"}[t.Server], t.Expires.Local().Format(time.DateTime)}
		}),
		a.simple("revoke ID|TOKEN", "Make a token useless; machines that have joined with it stay", cobra.NoFileCompletions,
			func(c *client.Client, ctx context.Context, id string) error {
				if token, err := auth.ParseJoinToken(id); err == nil {
					id = auth.JoinTokenID(token.Secret)
				}
				return c.RevokeJoinToken(ctx, id)
			}))
	return command
}

func (a *app) tenantCommands() *cobra.Command {
	return group("tenant", "Manage the owners of blueprints, networks and images",
		lister(a, "List tenants", (*client.Client).Tenants, "NAME", func(t api.Tenant) []string { return []string{t.Name} }),
		a.simple("create NAME", "Make a tenant, such as eng/web, and those above it", cobra.NoFileCompletions,
			func(c *client.Client, ctx context.Context, name string) error {
				return c.CreateTenant(ctx, api.Tenant{Name: name})
			}),
		a.simple("rm NAME", "Remove a tenant that owns nothing", completeNames(a, (*client.Client).Tenants, func(t api.Tenant) string { return t.Name }), (*client.Client).RemoveTenant))
}
