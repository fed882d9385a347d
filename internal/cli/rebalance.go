package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func (a *app) rebalance() *cobra.Command {
	var request api.RebalanceRequest
	command := &cobra.Command{
		Use: "rebalance [REF]", Short: "Propose, or make, the moves that restore spread or free a node", Args: arity(0, 1), ValidArgsFunction: a.completeRefs(1),
		Example: "  hostler rebalance\n  hostler rebalance shop/web --apply\n  hostler rebalance --free n3 --apply --budget 4",
	}
	flags := command.Flags()
	apply := flags.Bool("apply", false, "make the moves; without this they are only printed")
	flags.StringVar(&request.Free, "free", "", "empty this node, and freeze it")
	flags.BoolVar(&request.FreeAny, "free-any", false, "the same for the node that is cheapest to empty")
	flags.IntVar(&request.Budget, "budget", 1, "how many instances may be on their way at once; never two of one service")
	flags.IntVar(&request.MaxMoves, "max-moves", api.MaxMoves, "make no more moves than this")
	_ = command.RegisterFlagCompletionFunc("free", completeNames(a, (*client.Client).Nodes, func(n api.Node) string { return n.Name }))
	perform := a.operating(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		request.Ref = strings.Join(args, "")
		switch err := request.Check(); {
		case err != nil:
			return badInput(err)
		case flags.Changed("free") && request.Free == "":
			return badInputf("--free is empty; name a node, or use --free-any")
		case !*apply && flags.Changed("detach"):
			return badInputf("there is nothing to detach from without --apply; add that, or leave --detach out")
		case !*apply:
			return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
				plan, err := c.PlanRebalance(ctx, request)
				if err != nil {
					return err
				}
				return a.showRebalance(plan)
			})(command, args)
		}
		return perform(command.Context(), func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			operation, err := c.Rebalance(command.Context(), request, options)
			for _, move := range operation.Moves {
				note("move %s from %s to %s: %s", moverName(move), move.From, move.To, move.Reason)
			}
			return operation, err
		})
	}
	return command
}

func moverName(move api.Move) string {
	return strings.TrimPrefix(move.Tenant+":", api.DefaultTenant+":") + move.Instance
}

func (a *app) showRebalance(plan api.RebalancePlan) (err error) {
	printWarnings(plan.Warnings)
	if a.format == formatJSON {
		err = show(a, plan, nil)
	} else if len(plan.Moves) > 0 {
		err = showTable(a, plan.Moves, "INSTANCE FROM TO WHY", func(m api.Move) []string { return []string{moverName(m), m.From, m.To, m.Reason} })
	}
	switch {
	case len(plan.Moves) > 0:
		note("%s, which --apply makes; a container that moves is replaced, and loses its files", counted(len(plan.Moves), "move"))
	case plan.Frees != "":
		note("nothing to move: %s is free already", plan.Frees)
	default:
		note("nothing to move")
	}
	return err
}

// rebalanceOutcome says what a rebalance that has succeeded did.
func rebalanceOutcome(operation api.Operation) string {
	moved := 0
	for _, step := range operation.Steps {
		moved += step.Ready
	}
	cost := fmt.Sprintf("with %s in %s", counted(moved, "move"), took(operation.Ended.Sub(operation.Started)))
	if node, freed := strings.CutPrefix(operation.Target, "node:"); freed {
		return fmt.Sprintf("freed %s %s; it is frozen until `hostler node resume %[1]s`", node, cost)
	}
	if len(operation.Moves) == 0 {
		return "nothing to move"
	}
	return "rebalanced " + operation.Target + " " + cost
}
