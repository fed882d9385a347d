package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/auth"
)

func (a *app) node() *cobra.Command {
	names := completeNames(a, (*client.Client).Nodes, func(n api.Node) string { return n.Name })
	drain := &cobra.Command{
		Use: "drain NODE", Short: "Move a node's instances to others, each started before the old one stops, and VMs as they run", Args: arity(1, 1), ValidArgsFunction: names,
		Example: "  hostler node drain n2\n  hostler node drain n2 --cold --timeout 1h",
	}
	perform := a.operating(drain)
	cold := drain.Flags().Bool("cold", false, "move no VM while it runs: replace those that are disposable, and shut the others down for the way")
	ignoreCeph := drain.Flags().Bool("ignore-ceph", false, "do not ask Ceph whether its OSDs can be spared")
	drain.RunE = func(command *cobra.Command, args []string) error {
		return perform(command.Context(), func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			options.Cold, options.IgnoreCeph = *cold, *ignoreCeph
			return c.DrainNode(command.Context(), args[0], options)
		})
	}
	return group("node", "Manage the cluster's machines",
		lister(a, "List nodes", (*client.Client).Nodes, "NAME STATE ROLE ADDRESS PARTITION INSTANCES CPU MEMORY GPU DISK-FREE VERSION REBOOT PROBLEMS", func(n api.Node) []string {
			return []string{
				n.Name, string(n.State), string(n.Role), n.Address, n.Partition, strconv.Itoa(n.Instances), fmt.Sprintf("%v/%v", n.CPUReserved, n.CPU),
				n.MemoryReserved.Rounded() + "/" + n.Memory.Rounded(), gpusOf(n), strings.TrimPrefix(n.DiskFree.Rounded(), "0B"), spellVersion(n), spellReboot(n.Reboot), strings.Join(n.Problems, "; "),
			}
		}),
		a.joinToken(), a.setNode(names),
		a.simple("freeze NODE", "Keep new instances off a node", "  hostler node freeze n2", names, (*client.Client).FreezeNode),
		drain,
		a.simple("resume NODE", "Let a frozen or drained node take work again", "  hostler node resume n2", names, (*client.Client).ResumeNode),
		a.removeNode(names))
}

func spellVersion(n api.Node) string {
	if n.Supervisor != "" {
		return n.Version + " (supervisor " + n.Supervisor + ")"
	}
	return n.Version
}

func (a *app) removeNode(names cobra.CompletionFunc) *cobra.Command {
	var options client.RemoveOptions
	command := a.simple("rm NODE", "Drain a node if it is up, and lock it out", "  hostler node rm n2\n  hostler node rm n3 --powered-off", names, func(c *client.Client, ctx context.Context, name string) error {
		nodes, err := c.Nodes(ctx)
		if err != nil {
			return err
		}
		onlyServer := !slices.ContainsFunc(nodes, func(n api.Node) bool { return n.Name != name && n.Role != api.RoleNode })
		if options == (client.RemoveOptions{}) && !onlyServer && slices.ContainsFunc(nodes, func(n api.Node) bool {
			return n.Name == name && n.Instances > 0 && !isSilent(n)
		}) {
			drain, err := c.DrainNode(ctx, name, client.ChangeOptions{})
			if err == nil {
				err = a.await(ctx, c, drain.ID)
			}
			if err != nil {
				return fmt.Errorf("%w\n%s is still in the cluster; --force removes it without a drain", err, name)
			}
		}
		if err := c.RemoveNode(ctx, name, options); err != nil {
			return err
		}
		for _, remark := range aftermathOf(name, nodes, options) {
			note("%s", remark)
		}
		return nil
	})
	command.Flags().BoolVar(&options.Force, "force", false, "do not drain it first, and remove it even if it has volumes, the disks of a VM, or the last copy of an image")
	command.Flags().BoolVar(&options.PoweredOff, "powered-off", false, "vouch that the machine is off, so that its exclusive instances start elsewhere at once")
	return command
}

func isSilent(n api.Node) bool { return n.State == api.NodeSuspect || n.State == api.NodeDown }

// aftermathOf tells what is left to do when one of the nodes has been removed.
func aftermathOf(name string, nodes []api.Node, options client.RemoveOptions) (remarks []string) {
	if !options.PoweredOff && slices.ContainsFunc(nodes, func(n api.Node) bool { return n.Name == name && isSilent(n) }) {
		remarks = append(remarks, name+" was not told, and its workloads may still serve what they had; keep traffic from it, or run `hostler down` there")
	}
	if options.Force {
		remarks = append(remarks, "what only "+name+" had is lost; a workload waits for its volume until `hostler volume rm` gives that up")
	}
	servers := slices.DeleteFunc(slices.Clone(nodes), func(n api.Node) bool { return n.Role == api.RoleNode })
	if !slices.ContainsFunc(servers, func(n api.Node) bool { return n.Name == name }) {
		return remarks
	}
	if len(servers) == 3 {
		remarks = append(remarks, "two servers are left, which with their own etcd bear no loss; join a third with `hostler node token --server`")
	}
	return append(remarks, "the token in the admin.json of "+name+" is revoked, in its copies too; use another server's")
}

func (a *app) joinToken() *cobra.Command {
	command := &cobra.Command{
		Use: "token", Short: "Print a token with which machines can join", Args: arity(0, 0),
		Example: "  hostler node token\n  hostler node token --server --ttl 10m",
	}
	server := command.Flags().Bool("server", false, "they join as servers")
	ttl := api.DefaultJoinTokenTTL
	positiveDurationVar(command.Flags(), &ttl, "ttl", "how long it lasts")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		token, err := c.CreateJoinToken(ctx, api.JoinTokenRequest{Server: *server, TTL: ttl})
		if err != nil {
			return err
		}
		if parsed, _ := auth.ParseJoinToken(token.Token); strings.HasPrefix(parsed.Servers[0], "127.") {
			note("warning: the server's address is %s, which no other machine can reach; start it with --listen or --advertise", parsed.Servers[0])
		}
		return show(a, token, func() { say("%s", token.Token) })
	})
	remove := a.simple("rm ID|TOKEN", "Revoke a token; machines that have joined with it stay", "  hostler node token rm 3fa9c18a12bc", cobra.NoFileCompletions,
		func(c *client.Client, ctx context.Context, id string) error {
			if token, err := auth.ParseJoinToken(id); err == nil {
				id = auth.JoinTokenID(token.Secret)
			}
			return c.RevokeJoinToken(ctx, id)
		})
	remove.Aliases = []string{"revoke"}
	command.AddCommand(lister(a, "List the tokens that are still good", (*client.Client).JoinTokens, "ID JOINS-AS EXPIRES", func(t api.JoinToken) []string {
		return []string{t.ID, map[bool]string{false: "node", true: "server"}[t.Server], momentOf(t.Expires)}
	}), remove)
	return command
}

func (a *app) setNode(names cobra.CompletionFunc) *cobra.Command {
	var change api.NodeChange
	var labels []string
	var overcommit, dedicated string
	command := a.simple("set NODE", "Change a node's partition, labels or overcommit; its instances stay",
		"  hostler node set n7 --partition gpu --label rack=r2\n  hostler node set n3 --dedicated db --overcommit cpu=4,memory=1", names,
		func(c *client.Client, ctx context.Context, name string) error { return c.ChangeNode(ctx, name, change) })
	flags := command.Flags()
	flags.StringVar(&change.Partition, "partition", "", "move it to this partition")
	flags.StringArrayVar(&labels, "label", nil, "set a NAME=VALUE, or remove one with NAME=; may be repeated")
	flags.StringVar(&dedicated, "dedicated", "", "keep it for workloads with on: {dedicated: NAME}; empty to end that")
	flags.StringVar(&overcommit, "overcommit", "", "how many times its hardware it may be promised: a ratio for both, or cpu=4,memory=1.2")
	command.PreRunE = func(*cobra.Command, []string) (err error) {
		if flags.Changed("dedicated") {
			labels = append(labels, api.LabelDedicated+"="+dedicated)
		}
		if change.Labels, err = pairs("label", labels); err == nil && flags.Changed("overcommit") {
			change.Overcommit, err = parseOvercommit(overcommit)
		}
		if err == nil && change.Partition == "" && change.Labels == nil && change.Overcommit == (api.Overcommit{}) {
			return badInputf("say what to change, with --partition, --label, --dedicated or --overcommit")
		}
		return err
	}
	return command
}

func parseOvercommit(text string) (o api.Overcommit, err error) {
	for part := range strings.SplitSeq(text, ",") {
		name, value, named := strings.Cut(part, "=")
		if !named {
			name, value = "", name
		}
		ratio, _ := api.ParseNumber(value)
		if ratio < 0.1 || ratio > 100 || named && name != "cpu" && name != "memory" {
			return o, badInputf("--overcommit %q: give a ratio from 0.1 to 100, like 2 or cpu=4,memory=1.2", text)
		}
		if name != "memory" {
			o.CPU = ratio
		}
		if name != "cpu" {
			o.Memory = ratio
		}
	}
	return o, nil
}

// gpusOf spells how much of a node's GPUs is reserved, or "" if it has none.
func gpusOf(node api.Node) string {
	reserved, count := 0.0, 0
	for _, device := range node.Devices {
		if device.Kind == api.KindGPU {
			reserved, count = reserved+device.Reserved, count+1
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%.4g/%d", reserved, count)
}
