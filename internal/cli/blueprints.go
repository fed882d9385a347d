package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func (a *app) render() *cobra.Command {
	command := &cobra.Command{
		Use: "render -f FILE", Short: "Check a blueprint, and print it with its defaults; needs no cluster",
		Long: "Check a blueprint, and print it with its defaults. It needs no cluster. Like plan, apply and reach, it reads\n" +
			"YAML, JSON, JavaScript, TypeScript and Compose files.",
		Example: "  hostler render -f shop.yaml\n  hostler render -f shop.ts --var shards=4\n  hostler render -f compose.yaml > shop.yaml",
	}
	return a.withBlueprint(command, func(_ context.Context, spec api.Blueprint) error { return showDocument(a, spec) },
		func(_ context.Context, tenancy api.Tenancy) error { return showDocument(a, tenancy) })
}

// applyTenancy returns what apply does with a file of tenants, or with dry what plan does.
func (a *app) applyTenancy(dry bool, line func(string, ...any)) func(context.Context, api.Tenancy) error {
	return func(ctx context.Context, tenancy api.Tenancy) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		changes, err := c.ApplyTenancy(ctx, tenancy, dry)
		return a.showTenancyChanges(changes, err, line)
	}
}

func (a *app) plan() *cobra.Command {
	command := &cobra.Command{
		Use: "plan -f FILE", Short: "Say what applying a blueprint would change, whether it would fit, and whom it would evict",
		Example: "  hostler plan -f shop.yaml",
	}
	return a.withBlueprint(command, withOwnSecrets(command, func(ctx context.Context, spec api.Blueprint) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		plan, err := c.Plan(ctx, spec)
		if err != nil {
			return err
		}
		printWarnings(plan.Warnings)
		return show(a, plan, func() {
			printChanges(say, plan.Blueprint, plan.Changes)
			sayStops(plan)
			if slices.ContainsFunc(plan.Changes, func(c api.Change) bool { return c.Action == api.ActionReplace || c.Action == api.ActionDelete }) {
				say("an instance that is replaced or deleted loses the files that it has written")
			}
			sayEvictions(plan.Evictions)
			for _, misfit := range plan.Misfits {
				say("does not fit: %s", misfit)
			}
			if len(plan.Changes) == 0 {
				say("no changes")
			} else if plan.Fits {
				say("it fits")
			}
		})
	}), a.applyTenancy(true, say))
}

func printWarnings(warnings []string) {
	for _, warning := range warnings {
		note("warning: %s", warning)
	}
}

func printChanges(line func(string, ...any), name string, changes []api.Change) {
	for _, change := range changes {
		subject := name + "/" + change.Workload
		if change.Workload == "" {
			subject = name
		}
		if len(change.Details) == 1 {
			line("%s %s (%s)", change.Action, subject, change.Details[0])
			continue
		}
		line("%s %s", change.Action, subject)
		for _, detail := range change.Details {
			line("  %s", detail)
		}
	}
}

func (a *app) apply() *cobra.Command {
	command := &cobra.Command{
		Use: "apply -f FILE", Short: "Make the cluster match a blueprint, and wait until its services are ready and its jobs have succeeded",
		Long: "Make the cluster match a blueprint, or a file of tenants and partitions. It waits until the services are ready\n" +
			"and the jobs have succeeded. Ctrl-C ends only the waiting.",
		Example: "  hostler apply -f shop.yaml\n" +
			"  hostler apply -f shop.ts --var tag=1.7 --timeout 30m\n" +
			"  hostler apply  # the Compose file in this directory",
	}
	perform, guarded := a.operating(command), deletingDisks(command)
	return a.withBlueprint(command, withOwnSecrets(command, func(ctx context.Context, spec api.Blueprint) error {
		if err := a.buildFor(ctx, spec); err != nil {
			return err
		}
		return perform(ctx, guarded(func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			if err := downloadFor(ctx, c, spec); err != nil {
				return api.Operation{}, err
			}
			return c.Apply(ctx, spec, options)
		}))
	}), a.applyTenancy(false, note))
}

func (a *app) destroy() *cobra.Command {
	command := &cobra.Command{
		Use: "destroy NAME", Short: "Stop and remove all that a blueprint holds", Args: arity(1, 1), ValidArgsFunction: a.completeRefs(0),
		Long: "Stop and remove all that a blueprint holds. Its volumes stay, unless --volumes is given. For the disks of VMs\n" +
			"it asks, or needs --delete-disks.",
		Example: "  hostler destroy shop\n  hostler destroy shop --volumes",
	}
	volumes := command.Flags().Bool("volumes", false, "delete its volumes too, with their data")
	perform, guarded, mustAsk := a.operating(command), deletingDisks(command), yesFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if *volumes && mustAsk() {
			if err := confirmDeletion(args[0] + " with the data of its volumes"); err != nil {
				return err
			}
		}
		return perform(command.Context(), guarded(func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			options.DeleteVolumes = *volumes
			return c.Destroy(command.Context(), args[0], options)
		}))
	}
	return command
}

func (a *app) scale() *cobra.Command {
	command := &cobra.Command{
		Use: "scale BLUEPRINT/WORKLOAD N", Short: "Set the count of a service or a job, until its blueprint is applied again",
		Example: "  hostler scale shop/web 5",
		Args:    arity(2, 2), ValidArgsFunction: a.completeRefs(1),
	}
	perform, guarded := a.operating(command), deletingDisks(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		count, err := strconv.Atoi(strings.TrimSpace(args[1]))
		if err != nil || count < 0 || count > api.MaxCount {
			return badInputf("%q is not a count; use a whole number from 0 to %d", args[1], api.MaxCount)
		}
		return perform(command.Context(), guarded(func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			return c.Scale(command.Context(), args[0], count, options)
		}))
	}
	return command
}

func (a *app) restart() *cobra.Command {
	command := &cobra.Command{
		Use: "restart REF", Short: "Restart instances in place, one of each service at a time, or run a job again",
		Example: "  hostler restart shop/web\n  hostler restart shop/migrate  # a job that is named runs again",
		Args:    arity(1, 1), ValidArgsFunction: a.completeRefs(2),
	}
	perform := a.operating(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return perform(command.Context(), func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			return c.Restart(command.Context(), args[0], options)
		})
	}
	return command
}
