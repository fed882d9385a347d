package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func (a *app) history() *cobra.Command {
	return &cobra.Command{
		Use: "history NAME", Short: "List a blueprint's last versions, and what became of each", Args: arity(1, 1), ValidArgsFunction: a.completeRefs(0),
		Example: "  hostler history shop",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			revisions, err := c.History(ctx, args[0])
			if err != nil {
				return err
			}
			return showTable(a, revisions, "VERSION AGE OUTCOME CHANGES ERROR", func(r api.Revision) []string {
				var changes []string
				for _, change := range r.Changes[:min(len(r.Changes), 4)] {
					changes = append(changes, fmt.Sprint(change.Action, " ", cmp.Or(change.Workload, "the blueprint")))
				}
				if more := len(r.Changes) - len(changes); more > 0 {
					changes = append(changes, fmt.Sprint(more, " more"))
				}
				if r.Restores != 0 {
					changes = []string{fmt.Sprint("back to version ", r.Restores)}
				}
				return []string{fmt.Sprint(r.Version), age(r.Time), string(r.Outcome), strings.Join(changes, ", "), r.Error}
			})
		}),
	}
}

func (a *app) rollback() *cobra.Command {
	command := &cobra.Command{
		Use: "rollback NAME", Short: "Go back to a blueprint's last good version", Args: arity(1, 1), ValidArgsFunction: a.completeRefs(0),
		Example: "  hostler rollback shop\n  hostler rollback shop --to 7",
	}
	to := command.Flags().Uint32("to", 0, "the version, as history lists it")
	perform, guarded := a.operating(command), deletingDisks(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return perform(command.Context(), guarded(func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			return c.Rollback(command.Context(), args[0], int(*to), options)
		}))
	}
	return command
}

func (a *app) promote() *cobra.Command {
	command := &cobra.Command{
		Use: "promote REF", Short: "Have a rollout go on past its canary", Args: arity(1, 1), ValidArgsFunction: a.completeRefs(1),
		Example: "  hostler promote shop/web",
	}
	perform := a.operating(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return perform(command.Context(), func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			return c.Promote(command.Context(), args[0], options)
		})
	}
	return command
}

func sayStops(plan api.Plan) {
	var stops []string
	for _, change := range plan.Changes {
		if change.Stops > 0 {
			stops = append(stops, fmt.Sprintf("%d of %s/%s", change.Stops, plan.Blueprint, change.Workload))
		}
	}
	if len(stops) > 0 {
		say("instances that would stop or restart: %s", strings.Join(stops, ", "))
	}
}

// rollbackOf waits for the rollback that a failure has started, and says how that has ended.
func rollbackOf(ctx context.Context, c *client.Client, failed api.Operation) string {
	if failed.Rollback == "" {
		if failed.Kind != api.OperationApply || failed.State != api.OperationFailed {
			return ""
		}
		undo := map[bool]string{false: "`hostler destroy %s` removes it", true: "`hostler rollback %s` goes back"}[failed.Version > 1]
		if !failed.Ended.Before(failed.Deadline) {
			undo = "apply it again with a longer --timeout to wait on, or " + undo
		}
		return "\nthis version stays applied, and Hostler keeps trying; " + fmt.Sprintf(undo, failed.Target)
	}
	note("rolling back %s", failed.Target)
	back, err := waitWithProgress(ctx, c, failed.Rollback)
	switch {
	case err != nil:
		return fmt.Sprintf("\nit is being rolled back; `hostler operation wait %s` follows that", failed.Rollback)
	case back.State != api.OperationSucceeded:
		return fmt.Sprintf("\ngoing back to version %d has not succeeded either: %s", back.Restores, back.Error)
	case failed.Culprit != "":
		return fmt.Sprintf("\n%s is back at version %d; `hostler logs %s` has the log of what failed", back.Target, back.Restores, failed.Culprit)
	}
	return fmt.Sprintf("\n%s is back at version %d", back.Target, back.Restores)
}
