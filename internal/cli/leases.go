package cli

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func (a *app) pool() *cobra.Command {
	return group("pool", "See the pools that keep instances warm for leases",
		lister(a, "List the tenant's pools, and those above it", pointingElsewhere(a, (*client.Client).Pools), "NAME TENANT READY STARTING LEASED WAITING MAX REASON", func(p api.PoolStatus) []string {
			return []string{
				p.Name, p.Tenant, strconv.Itoa(p.Ready) + "/" + strconv.Itoa(p.Target),
				strconv.Itoa(p.Starting), strconv.Itoa(p.Leased), strconv.Itoa(p.Waiting), strconv.Itoa(p.Max), p.Reason,
			}
		}))
}

func (a *app) listLeases() *cobra.Command {
	var filter client.LeaseFilter
	var labels []string
	leases := func(c *client.Client, ctx context.Context) ([]api.Lease, error) { return c.Leases(ctx, filter) }
	list := func(c *client.Client, ctx context.Context) (_ []api.Lease, err error) {
		if filter.Labels, err = pairs("label", splitPairs(labels)); err != nil {
			return nil, err
		}
		if filter.Within != "" || filter.Labels != nil {
			return leases(c, ctx)
		}
		return pointingElsewhere(a, leases)(c, ctx)
	}
	command := lister(a, "List leases, oldest first", list, "ID TENANT STATE PLACE INSTANCES AGE LEFT REASON", func(l api.Lease) []string {
		var names []string
		for _, leased := range l.Instances {
			names = append(names, leased.Name)
		}
		for at := 0; len(l.Instances) == 0 && at < len(l.Pools); at++ {
			names = append(names, l.Pools[at].Pool+"="+strconv.Itoa(l.Pools[at].Count))
		}
		var place, left string
		if l.Place > 0 {
			place = strconv.Itoa(l.Place)
		}
		if l.State.InForce() {
			left = age(time.Now().Add(-time.Until(l.Expires)))
		}
		return []string{l.ID, l.Tenant, string(l.State), place, strings.Join(names, ","), age(l.Created), left, l.Reason}
	})
	command.Example = "  hostler lease ls\n  hostler lease ls --all --label repo=shop\n  hostler lease ls --within '*'"
	command.Flags().StringVar(&filter.Within, "within", "", "those of this tenant and all below it, or with * all that you may see")
	command.Flags().BoolVarP(&filter.Ended, "all", "a", false, "also the latest of those that have ended")
	command.Flags().StringArrayVar(&labels, "label", nil, "only those with this NAME=VALUE; may be repeated")
	return command
}

// splitPairs takes a=1,b=2 for two pairs, and a=1,2 for one.
func splitPairs(texts []string) (split []string) {
	for _, text := range texts {
		if strings.Count(text, "=") > 1 {
			split = append(split, strings.Split(text, ",")...)
		} else {
			split = append(split, text)
		}
	}
	return split
}

// changeLease returns a command that changes one lease, and says how it then stands.
func (a *app) changeLease(use, short, example string, change func(context.Context, *client.Client, string) (api.Lease, error)) *cobra.Command {
	open := func(c *client.Client, ctx context.Context) ([]api.Lease, error) {
		return c.Leases(ctx, client.LeaseFilter{})
	}
	return &cobra.Command{
		Use: use, Short: short, Example: example, Args: arity(1, 1), ValidArgsFunction: completeNames(a, open, func(l api.Lease) string { return l.ID }),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			lease, err := change(ctx, c, args[0])
			if err != nil {
				return err
			}
			return show(a, lease, func() { note("%s", standingOf(lease)) })
		}),
	}
}

func standingOf(lease api.Lease) string {
	if lease.State.Ended() {
		return lease.Outcome()
	}
	return lease.ID + " is " + string(lease.State) + " until " + momentOf(lease.Expires)
}

func (a *app) renew() *cobra.Command {
	var ttl api.Duration
	command := a.changeLease("renew LEASE", "Have a lease last from now on", "  hostler renew lease-19b5c3a41f0c2d4e6f8 --ttl 2h", func(ctx context.Context, c *client.Client, id string) (api.Lease, error) {
		return c.Renew(ctx, id, ttl.Std())
	})
	positiveDurationVar(command.Flags(), &ttl, "ttl", "for how long (default: the lease's own TTL)")
	return command
}

func (a *app) hold() *cobra.Command {
	var length api.Duration
	var reason string
	command := a.changeLease("hold LEASE", "Keep a lease's instances for debugging, even after its command has ended",
		"  hostler hold lease-19b5c3a41f0c2d4e6f8 --for 2h --reason 'a flaky test'", func(ctx context.Context, c *client.Client, id string) (api.Lease, error) {
			return c.Hold(ctx, id, api.HoldRequest{For: length, Reason: reason})
		})
	positiveDurationVar(command.Flags(), &length, "for", "for how long (default 1h)")
	command.Flags().StringVar(&reason, "reason", "", "why, for the list of leases")
	return command
}

func (a *app) release() *cobra.Command {
	return a.changeLease("release LEASE", "End a lease, and destroy its instances", "  hostler release lease-19b5c3a41f0c2d4e6f8", func(ctx context.Context, c *client.Client, id string) (api.Lease, error) {
		return c.Release(ctx, id)
	})
}
