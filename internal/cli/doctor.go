package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/machine"
)

func (a *app) doctor() *cobra.Command {
	var config machine.Config
	command := &cobra.Command{
		Use: "doctor", Short: "Check that this machine can be a node, and that the nodes reach each other", Args: arity(0, 0),
		Long:    "Check that this machine can be a node, and that the nodes reach each other. It exits 1 if a check has failed.",
		Example: "  sudo hostler doctor",
		RunE: func(command *cobra.Command, _ []string) error {
			cluster, err := client.FindContext(a.context)
			if command.Flags().Changed("data-dir") {
				cluster, err = client.ReadConfig(filepath.Join(config.DataDir, client.AdminFile))
				if errors.Is(err, fs.ErrNotExist) {
					err = fmt.Errorf("none has run in %s; `hostler up` starts one, and a node that has joined needs none", config.DataDir)
				}
			}
			checks := append(machine.Doctor(config), checkCluster(command.Context(), cluster, err)...)
			err = showTable(a, checks, "CHECK STATUS DETAIL", func(c api.Check) []string { return []string{c.Name, string(c.Status), c.Detail} })
			if slices.ContainsFunc(checks, func(c api.Check) bool { return c.Status == api.CheckFailed }) {
				return &exit{status: statusFailed, err: err}
			}
			return err
		},
	}
	machineFlags(command, &config)
	deviceFlags(command, &config)
	return command
}

// checkCluster takes a missing server for a warning, because doctor is what one runs before the first start.
func checkCluster(ctx context.Context, config client.Config, err error) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var c *client.Client
	var checks []api.Check
	server := api.Check{Name: "server", Status: api.CheckPassed, Detail: "answers"}
	if err == nil {
		if c, err = client.New(config); err == nil {
			c.Stale = func(reason string) { server.Status, server.Detail = api.CheckFailed, reason }
			checks, err = c.Checks(ctx)
		}
	}
	if _, refused := errors.AsType[*api.Problem](err); refused {
		server.Status, server.Detail = api.CheckFailed, err.Error()
	} else if err != nil {
		server.Status, server.Detail = api.CheckWarning, err.Error()
	}
	if server.Status != api.CheckPassed {
		checks = nil // they would only be its echoes
	}
	return append([]api.Check{server}, checks...)
}
