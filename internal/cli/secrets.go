package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/blueprint"
)

func (a *app) secret() *cobra.Command {
	fullName := func(s api.Secret) string { return path.Join(s.Blueprint, s.Name) }
	names := completeNames(a, (*client.Client).Secrets, fullName)
	create := &cobra.Command{
		Use: "create NAME [FILE]", Short: "Make a secret of a file, or of standard input",
		Example: "  hostler secret create tls-key ./key.pem\n  hostler secret create db-password  # asks for the value",
	}
	a.withSecretValue(create, func(ctx context.Context, c *client.Client, name string, value []byte) error {
		change, err := c.CreateSecret(ctx, name, value)
		if err != nil {
			return err
		}
		return show(a, change.Secret, func() { note("%s", outcomeOfSecret(change)) })
	})
	remove := &cobra.Command{
		Use: "rm NAME", Short: "Remove a secret that nothing uses", Args: arity(1, 1), ValidArgsFunction: names,
		Example: "  hostler secret rm tls-key",
		RunE: func(command *cobra.Command, args []string) error {
			if err := checkTenantSecret(args[0]); err != nil {
				return err
			}
			return a.connected(func(ctx context.Context, c *client.Client, args []string) error { return c.RemoveSecret(ctx, args[0]) })(command, args)
		},
	}
	return group("secret", "Keep passwords and keys for workloads", create, a.setSecret(),
		lister(a, "List the secrets, and who uses them", (*client.Client).Secrets, "NAME AGE USED-BY", func(s api.Secret) []string {
			return []string{fullName(s), age(s.Updated), strings.Join(s.UsedBy, ",")}
		}), remove)
}

func (a *app) setSecret() *cobra.Command {
	command := &cobra.Command{
		Use: "set NAME [FILE]", Short: "Make or change a secret, and wait until the workloads that use it have been rolled",
		Example: "  hostler secret set tls-key ./new-key.pem",
	}
	detach := command.Flags().BoolP("detach", "d", false, "print the operations' IDs, and do not wait")
	timeout := api.DefaultOperationTimeout
	positiveDurationVar(command.Flags(), &timeout, "timeout", "fail if the rolling has not ended by then")
	a.withSecretValue(command, func(ctx context.Context, c *client.Client, name string, value []byte) error {
		change, err := c.SetSecret(ctx, name, value, client.ChangeOptions{Timeout: timeout.Std()})
		if err != nil {
			return err
		}
		note("%s", outcomeOfSecret(change))
		printWarnings(change.Warnings)
		for i, operation := range change.Operations {
			if printChanges(note, operation.Blueprint, operation.Changes); *detach {
				continue
			}
			// Its own output would be one JSON document for each blueprint.
			err = errors.Join(err, (&app{format: formatText}).await(ctx, c, operation.ID))
			if ended, err := c.Operation(ctx, operation.ID); err == nil {
				change.Operations[i] = ended
			}
			if change.Operations[i].State == api.OperationRunning {
				break // the wait was interrupted
			}
		}
		return errors.Join(err, show(a, change, func() {
			for _, operation := range change.Operations {
				if *detach {
					say("%s", operation.ID)
				}
			}
		}))
	})
	return command
}

func outcomeOfSecret(change api.SecretChange) string {
	if change.Changed {
		return "stored the secret " + change.Name
	}
	return "the secret " + change.Name + " has this value already"
}

func checkTenantSecret(name string) error {
	if owner, _, own := strings.Cut(name, "/"); own && api.CheckLabel(owner) == nil {
		return badInputf("%.80q would be a blueprint's own secret, which changes with an apply and goes with its blueprint; a tenant's has no / in its name", name)
	}
	if err := api.CheckSecretName(name); err != nil {
		return badInput(err)
	}
	return nil
}

// withSecretValue makes a command of NAME [FILE]. No argument is ever the value, which would be left in the shell's history.
func (a *app) withSecretValue(command *cobra.Command, run func(ctx context.Context, c *client.Client, name string, value []byte) error) {
	file := command.Flags().StringP("file", "f", "", "the same as FILE")
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) > 2 || len(args) == 2 && *file != "" {
			return errors.New("there are too many arguments; the value comes from one file, or from standard input")
		}
		return arity(1, 2)(command, args)
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := checkTenantSecret(args[0]); err != nil {
			return err
		}
		if len(args) == 2 {
			*file = args[1]
		}
		value, err := readSecret(*file)
		switch err = cmp.Or(err, api.CheckSecretValue(value)); {
		case err != nil:
			return badInputf("the secret %s: %w", args[0], err)
		case len(value) == 0: // most likely the command before the pipe has failed
			return badInputf("the secret %s: the value is empty; give it in a file, or on standard input", args[0])
		case bytes.IndexByte(value, '\n') == len(value)-1:
			note("warning: the value ends with a line break, which is part of it; printf writes none")
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error { return run(ctx, c, args[0], value) })(command, args)
	}
}

func readSecret(name string) ([]byte, error) {
	from := os.Stdin
	if name != "" && name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, fmt.Errorf("%w; name a file, or give the value on standard input", err)
		}
		defer file.Close()
		from = file
	} else if stdinIsTerminal() {
		return askHidden("Value: ")
	}
	return io.ReadAll(io.LimitReader(from, int64(api.MaxSecretSize)+1))
}

// withOwnSecrets reads the values of a blueprint's own secrets for a command that sends it. A secret that is missing is named with the command's files.
func withOwnSecrets(command *cobra.Command, run func(context.Context, api.Blueprint) error) func(context.Context, api.Blueprint) error {
	return func(ctx context.Context, spec api.Blueprint) (err error) {
		if spec, faults := blueprint.WithSecretValues(spec); len(faults) > 0 {
			err = api.Invalid("blueprint "+spec.Name, faults)
		} else {
			err = run(ctx, spec)
		}
		files, _ := command.Flags().GetStringArray("file")
		if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusUnprocessableEntity && len(files) > 0 &&
			slices.ContainsFunc(problem.Errors, func(d api.ProblemDetail) bool { return strings.Contains(d.Location+d.Message, "secret") }) {
			return fmt.Errorf("%s: %w", strings.Join(files, ", "), err)
		}
		return err
	}
}
