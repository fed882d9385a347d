package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func (a *app) partition() *cobra.Command {
	names := completeNames(a, (*client.Client).Partitions, func(p api.Partition) string { return p.Name })
	return group("partition", "Manage groups of nodes that each have their own shares",
		lister(a, "List partitions", (*client.Client).Partitions, "NAME NODES USED CAPACITY", func(p api.Partition) []string {
			return []string{p.Name, strconv.Itoa(p.Nodes), spellResources(p.Used), spellResources(p.Capacity)}
		}),
		a.simple("create NAME", "Make a partition; `hostler node set` puts nodes in it", cobra.NoFileCompletions, (*client.Client).CreatePartition),
		a.simple("rm NAME", "Remove a partition that nothing is in, with the tenants' shares of it", names, (*client.Client).RemovePartition))
}
