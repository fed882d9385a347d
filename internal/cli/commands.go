package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: name + " COMMAND", Short: short}
	command.AddCommand(commands...)
	refuseStrays(command)
	return command
}

// refuseStrays makes a missing or misspelt subcommand bad usage. The library would print help and succeed.
func refuseStrays(command *cobra.Command) {
	command.Args = cobra.ArbitraryArgs
	command.FParseErrWhitelist.UnknownFlags = true // they belong to the command that was meant
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			fmt.Fprint(os.Stderr, command.UsageString())
			return &exit{status: statusBadInput}
		}
		return badInput(unknownCommand(command, args[0]))
	}
}

// foreignVerbs maps what other tools call things to our commands.
var foreignVerbs = map[string]string{"list": "ls", "get": "ls", "remove": "rm", "delete": "rm", "add": "create", "create": "add", "describe": "inspect"}

func unknownCommand(parent *cobra.Command, name string) error {
	var known []string
	for _, member := range members(parent) {
		known = append(known, member.Name())
	}
	advice := api.Suggest(name, known)
	if ours := foreignVerbs[name]; slices.Contains(known, ours) {
		advice = fmt.Sprintf("did you mean %q?", ours)
	} else if name == "join" {
		advice = "a machine joins with `hostler up --join TOKEN`"
	}
	return fmt.Errorf("unknown command %q; %s", name, advice)
}

// members returns the commands that are listed below one.
func members(parent *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(parent.Commands()), func(member *cobra.Command) bool { return !member.IsAvailableCommand() })
}

// arity checks the number of arguments.
func arity(fewest, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch words := strings.Fields(command.Use); {
		case len(args) < fewest && len(words) > fewest && !strings.ContainsAny(strings.Join(words[1:fewest+1], ""), "[-"):
			return fmt.Errorf("%s is missing", strings.TrimSuffix(words[len(args)+1], "..."))
		case len(args) < fewest:
			return errors.New("an argument is missing")
		case len(args) > most:
			return fmt.Errorf("unexpected argument %q", args[most])
		case len(args) > 0 && args[0] == "":
			return errors.New("the first argument is empty")
		}
		return nil
	}
}

// simple returns a command that takes one name and prints nothing.
func (a *app) simple(use, short, example string, names cobra.CompletionFunc, act func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Example: example, Args: arity(1, 1), ValidArgsFunction: names,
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

// optional returns the first argument, or "".
func optional(args []string) string { return strings.Join(args[:min(len(args), 1)], "") }
