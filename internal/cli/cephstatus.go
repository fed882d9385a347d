package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// cephChoice gives a command --cluster, and returns the function that says which is meant.
func (a *app) cephChoice(command *cobra.Command) func(context.Context, *client.Client) (string, error) {
	name := command.Flags().String("cluster", "", "which Ceph cluster, if several are attached")
	_ = command.RegisterFlagCompletionFunc("cluster", completeNames(a, (*client.Client).CephClusters, func(c api.CephCluster) string { return c.Name }))
	return func(ctx context.Context, c *client.Client) (string, error) {
		if *name != "" {
			return *name, nil
		}
		all, err := c.CephClusters(ctx)
		switch {
		case err != nil:
			return "", err
		case len(all) == 0:
			return "", errors.New("no Ceph cluster is attached; `hostler ceph add` attaches one")
		case len(all) > 1:
			return "", badInputf("%d Ceph clusters are attached; choose one, like --cluster %s", len(all), all[0].Name)
		}
		return all[0].Name, nil
	}
}

// cephViewer returns a command that prints a part of a cluster's status, with a warning if that is stale.
func (a *app) cephViewer(use, short, example string, view func(api.CephStatus) error) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Example: example, Args: arity(0, 0)}
	chosen := a.cephChoice(command)
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		name, err := chosen(ctx, c)
		if err != nil {
			return err
		}
		status, err := c.CephStatus(ctx, name)
		switch {
		case err != nil:
			return err
		case status.Seen.IsZero():
			return fmt.Errorf("nothing is known of %s: %s; try again, and if that fails too, check that the nodes can reach its monitors", status.Name, status.Stale)
		case status.Stale != "":
			note("warning: this is stale, from %s ago: %s", age(status.Seen), status.Stale)
		}
		for _, part := range status.Hidden {
			note("warning: its user may not see %s", part)
		}
		return view(status)
	})
	return command
}

func (a *app) cephStatus() *cobra.Command {
	return a.cephViewer("status", "Show a cluster's health, monitors, placement groups and usage", "  hostler ceph status --cluster main", func(s api.CephStatus) error {
		return show(a, s, func() {
			for _, line := range cephSummary(s) {
				say("%-10s%s", line[0], line[1])
			}
		})
	})
}

func cephSummary(s api.CephStatus) (lines [][2]string) {
	add := func(heading string, texts ...string) {
		for _, text := range texts {
			lines, heading = append(lines, [2]string{heading, text}), ""
		}
	}
	health := []string{string(s.Health) + map[bool]string{true: " (stale)"}[s.Stale != ""]}
	for _, check := range s.Checks {
		health = append(health, check.Code+": "+check.Message)
	}
	var monitors, groups []string
	for _, m := range s.Monitors {
		monitors = append(monitors, m.Name+" at "+m.Address+map[bool]string{false: ", out of the quorum"}[m.InQuorum])
	}
	up, in := 0, 0
	for _, osd := range s.OSDs {
		up, in = up+map[bool]int{true: 1}[osd.Up], in+map[bool]int{true: 1}[osd.In]
	}
	for _, state := range slices.Sorted(maps.Keys(s.PGs)) {
		groups = append(groups, fmt.Sprint(s.PGs[state], " ", state))
	}
	add("cluster", s.Name+" "+s.FSID)
	add("seen", fmt.Sprintf("%s ago through %s, at epoch %d", age(s.Seen), s.Through, s.Epoch))
	add("health", health...)
	add("monitors", monitors...)
	add("osds", fmt.Sprintf("%d, of which %d up and %d in", len(s.OSDs), up, in))
	add("flags", cmp.Or(strings.Join(s.Flags, ", "), "none"))
	add("pools", strconv.Itoa(len(s.Pools)))
	if add("pgs", groups...); s.Counted {
		add("usage", s.Used.Rounded()+" of "+s.Total.Rounded())
	} else {
		add("usage", "not known, for no manager runs")
	}
	return lines
}

func (a *app) listCephPools() *cobra.Command {
	return a.cephViewer("ls", "List pools", "  hostler ceph pool ls", func(s api.CephStatus) error {
		return showTable(a, s.Pools, "NAME SIZE MIN-SIZE PGS AUTOSCALE RULE STORED AVAILABLE QUOTA VOLUMES", func(p api.CephPool) []string {
			stored, available := "", ""
			if s.Counted {
				stored, available = p.Stored.Rounded(), p.Available.Rounded()
			}
			return []string{
				p.Name, strconv.Itoa(p.Size), strconv.Itoa(p.MinSize), strconv.Itoa(p.PGs), p.Autoscale, p.Rule, stored, available,
				strings.TrimPrefix(p.Quota.Rounded(), "0B"), map[bool]string{false: "no", true: "yes"}[p.Volumes],
			}
		})
	})
}

func osdCells(o api.CephOSD) []string {
	return []string{map[bool]string{false: "down", true: "up"}[o.Up] + map[bool]string{false: ",out", true: ",in"}[o.In], fmt.Sprint(o.Weight), o.Address, o.Node}
}

func (a *app) listOSDs() *cobra.Command {
	return a.cephViewer("ls", "List OSDs", "  hostler ceph osd ls", func(s api.CephStatus) error {
		return showTable(a, s.OSDs, "ID STATE WEIGHT ADDRESS NODE", func(o api.CephOSD) []string { return append([]string{strconv.Itoa(o.ID)}, osdCells(o)...) })
	})
}

func (a *app) osdTree() *cobra.Command {
	return a.cephViewer("tree", "Show the OSDs in their CRUSH hierarchy", "  hostler ceph osd tree", func(s api.CephStatus) error {
		cells := map[int][]string{}
		for _, osd := range s.OSDs {
			cells[osd.ID] = osdCells(osd)
		}
		return showTable(a, s.Tree, "NAME TYPE CLASS CRUSH-WEIGHT STATE WEIGHT ADDRESS NODE", func(b api.CephBranch) []string {
			row := append([]string{strings.Repeat("  ", b.Depth) + b.Name, b.Type, b.Class, fmt.Sprint(b.Weight)}, cells[b.ID]...)
			return append(row, make([]string, 8-len(row))...)
		})
	})
}

func (a *app) listCephRules() *cobra.Command {
	return a.cephViewer("ls", "List CRUSH rules", "  hostler ceph rule ls", func(s api.CephStatus) error {
		return showTable(a, s.Rules, "NAME POOLS", func(rule string) []string {
			var pools []string
			for _, pool := range s.Pools {
				if pool.Rule == rule {
					pools = append(pools, pool.Name)
				}
			}
			return []string{rule, strings.Join(pools, ",")}
		})
	})
}
