package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// failureLogLines is how much of the culprit's log a failed operation shows.
const failureLogLines = 20

// A starter sends the request that starts an operation.
type starter func(*client.Client, client.ChangeOptions) (api.Operation, error)

// operating gives a command the flags of an operation, and returns the function that carries one out.
func (a *app) operating(command *cobra.Command) func(context.Context, starter) error {
	detach := command.Flags().BoolP("detach", "d", false, "print the operation's ID, and do not wait")
	timeout := api.DefaultOperationTimeout
	positiveDurationVar(command.Flags(), &timeout, "timeout", "fail if it has not ended by then")
	return func(ctx context.Context, start starter) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		operation, err := start(c, client.ChangeOptions{Timeout: timeout.Std()})
		if err != nil {
			return err
		}
		printWarnings(operation.Warnings)
		printChanges(note, operation.Blueprint, operation.Changes)
		if *detach {
			return show(a, operation, func() { say("%s", operation.ID) })
		}
		return a.await(ctx, c, operation.ID)
	}
}

// await follows an operation to its end, and reports how it went.
func (a *app) await(ctx context.Context, c *client.Client, id string) error {
	waiting, restore := signal.NotifyContext(ctx, os.Interrupt)
	operation, err := waitWithProgress(waiting, c, id)
	restore()
	if err != nil {
		return fmt.Errorf("stopped waiting: %w\nthe change is recorded and goes on; `hostler operation wait %s` follows it", err, id)
	}
	succeeded := operation.State == api.OperationSucceeded
	if err := show(a, operation, func() {
		if succeeded {
			note("%s", outcomeOf(operation))
		}
	}); err != nil || succeeded {
		return err
	}
	return errors.New(failureOf(ctx, c, operation) + rollbackOf(ctx, c, operation))
}

func waitWithProgress(ctx context.Context, c *client.Client, id string) (api.Operation, error) {
	var latest atomic.Pointer[api.Operation]
	latest.Store(&api.Operation{})
	stop := newBoard().watch(func() []string { return progressOf(latest.Load()) })
	defer stop()
	return c.Wait(ctx, id, func(operation api.Operation) { latest.Store(&operation) })
}

func progressOf(operation *api.Operation) (lines []string) {
	width := 0
	for _, step := range operation.Steps {
		width = max(width, len(step.Workload))
	}
	for _, step := range operation.Steps {
		done := map[bool]string{false: "ready", true: "succeeded"}[step.Job]
		if operation.Kind == api.OperationDrain || operation.Kind == api.OperationRebalance || operation.Kind == api.OperationMove {
			done = "moved"
		}
		line := fmt.Sprintf("%-*s  %d/%d %s", width, step.Workload, step.Ready, step.Count, done)
		if step.Old > 0 {
			line += fmt.Sprintf(", %d old serving", step.Old)
		}
		switch kind := operation.Kind; {
		case kind == api.OperationPower || kind == api.OperationMigrate || kind == api.OperationRemove || kind == api.OperationCeph:
			if line = step.Waiting; line == "" { // there is nothing to count
				continue
			}
		case kind == api.OperationRotate:
			line = fmt.Sprintf("%-*s  %s", width, step.Workload, cmp.Or(step.Waiting, map[bool]string{false: "is to come", true: "done"}[step.Done]))
		case kind == api.OperationDestroy:
			line = fmt.Sprintf("%-*s  %s", width, step.Workload, map[bool]string{false: "stopping", true: "removed"}[step.Done])
		case step.Waiting != "" && operation.State == api.OperationRunning:
			line += "  " + step.Waiting
		case kind == api.OperationApply && operation.State == api.OperationSucceeded && !step.Job && step.Ready+step.Old < step.Count:
			line += fmt.Sprintf("  the rest come later; `hostler why %s/%s` says what they wait for", operation.Blueprint, step.Workload)
		}
		lines = append(lines, line)
	}
	return lines
}

func outcomeOf(operation api.Operation) string {
	if operation.Kind == api.OperationRebalance {
		return rebalanceOutcome(operation)
	}
	if operation.Kind == api.OperationRotate {
		return rotationOutcome(operation)
	}
	if operation.Kind == api.OperationCeph {
		return fmt.Sprintf("%s: %s: done in %s", operation.Target, operation.Task, took(operation.Ended.Sub(operation.Started)))
	}
	if len(operation.Canaries) > 0 {
		return fmt.Sprintf("the canary of %s is ready, and the rest wait; `hostler promote %s` goes on, and `hostler rollback %[2]s` goes back", strings.Join(operation.Canaries, ", "), operation.Blueprint)
	}
	if operation.Kind == api.OperationRollback {
		return fmt.Sprintf("%s is back at version %d", operation.Target, operation.Restores)
	}
	if operation.Kind == api.OperationApply && len(operation.Changes) == 0 {
		return operation.Target + " is up to date: no changes"
	}
	done := map[api.OperationKind]string{
		api.OperationApply: "applied", api.OperationDestroy: "destroyed", api.OperationScale: "scaled", api.OperationRestart: "restarted", api.OperationDrain: "drained",
		api.OperationMigrate: "migrated", api.OperationRemove: "deleted", api.OperationPromote: "promoted", api.OperationSecret: "updated", api.OperationMove: "moved",
		api.OperationPower: map[api.PowerAction]string{api.PowerStart: "started", api.PowerStop: "stopped", api.PowerReboot: "rebooted", api.PowerPause: "paused", api.PowerResume: "resumed"}[operation.Action],
	}[operation.Kind]
	return fmt.Sprintf("%s %s in %s", done, operation.Target, took(operation.Ended.Sub(operation.Started)))
}

// failureOf returns an operation's cause, and the last that the instance at fault wrote.
func failureOf(ctx context.Context, c *client.Client, operation api.Operation) string {
	text := fmt.Sprintf("%s %s: %s", cmp.Or(string(operation.Action), string(operation.Kind)), operation.Target, operation.Error)
	if operation.Kind == api.OperationCeph {
		return operation.Target + ": cannot " + operation.Task + ": " + operation.Error
	}
	if operation.Culprit == "" {
		return text
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var log strings.Builder
	start := "\n  "
	for line, err := range c.Logs(ctx, operation.Culprit, client.LogOptions{Tail: new(failureLogLines)}) {
		if err == nil && log.Len() < 16<<10 { // one line can be as long as the log
			log.WriteString(start + line.Text)
		}
		if start = "\n  "; line.Partial {
			start = ""
		}
	}
	if log.Len() > 0 { // a console's pieces may end inside a colour
		text += "\nits last log lines:" + strings.NewReplacer("\r", "", "\t", "    ").Replace(colours.ReplaceAllString(log.String(), ""))
	}
	return text
}

var colours = regexp.MustCompile(`\x1b\[[0-9;=?]*[A-Za-z]`)

func (a *app) operation() *cobra.Command {
	return group("operation", "See changes in progress, and those that have ended",
		lister(a, "List the operations that are kept, oldest first", (*client.Client).Operations, "ID KIND TARGET STATE AGE TOOK ERROR", func(o api.Operation) []string {
			duration := ""
			if !o.Ended.IsZero() {
				duration = took(o.Ended.Sub(o.Started))
			}
			return []string{o.ID, string(o.Kind), o.Target, string(o.State), age(o.Started), duration, o.Error}
		}),
		&cobra.Command{
			Use: "wait ID", Short: "Wait for an operation, as the command that started it would have", Args: arity(1, 1),
			Example: "  hostler operation wait op-19b5c3a41f07c1e09b4a2",
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
				if _, err := c.Operation(ctx, args[0]); err != nil {
					return err
				}
				return a.await(ctx, c, args[0])
			}),
		})
}
