package cli

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/buildinfo"
	"github.com/hostler/hostler/internal/machine"
)

func machineFlags(command *cobra.Command, config *machine.Config) {
	command.Flags().StringVar(&config.DataDir, "data-dir", client.DefaultDataDir, "where this node keeps its state, images and logs")
	command.Flags().StringVar(&config.Runtime, "runtime", "runc", "the OCI runtime, a program with runc's command line")
	_ = command.MarkFlagDirname("data-dir")
}

func (a *app) logger() *slog.Logger {
	if a.format == formatJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

func (a *app) up() *cobra.Command {
	var config machine.Config
	var labels []string
	var cidr string
	command := &cobra.Command{
		Use: "up", Short: "Run this machine as a server and a node, in the foreground", Args: arity(0, 0),
		Long: "Run this machine as a server and a node, in the foreground. Once it can take work, it writes\n" +
			"DIR/admin.json for clients. Stopping it stops no workload: `hostler down` does that.",
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if config.Labels, err = pairs("label", labels); err != nil {
				return err
			}
			if err := checkUpFlags(&config, cidr); err != nil {
				return badInput(err)
			}
			config.Log = a.logger()
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends it at once
			if err = machine.Up(ctx, config); err == nil {
				config.Log.Info("stopped; workloads keep running until `hostler down`")
			}
			return err
		},
	}
	machineFlags(command, &config)
	command.Flags().StringVar(&config.Listen, "listen", "0.0.0.0:7460", "the HOST:PORT of the API")
	command.Flags().StringVar(&config.Name, "name", "", "the node's name, fixed at the first start (default: the host's)")
	command.Flags().StringArrayVar(&labels, "label", nil, "a KEY=VALUE that describes the node; may be repeated")
	command.Flags().StringVar(&cidr, "network-range", "", "the CIDR for instances and services (default: a /16 that the host does not route)")
	return command
}

func checkUpFlags(config *machine.Config, cidr string) (err error) {
	if err := api.CheckLabel(config.Name); err != nil && config.Name != "" {
		return fmt.Errorf("--name: %w", err)
	}
	_, port, _ := net.SplitHostPort(config.Listen)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("--listen %q: write it as HOST:PORT, like 0.0.0.0:7460", config.Listen)
	}
	if config.DataDir == "" {
		return fmt.Errorf("--data-dir is empty; leave it out for %s", client.DefaultDataDir)
	}
	if cidr == "" {
		return nil
	}
	if config.Range, err = api.ParseCIDR(cidr); err != nil {
		return fmt.Errorf("--network-range: %w", err)
	}
	if bits := config.Range.Bits(); bits < 8 || bits > 28 || !config.Range.Addr().IsGlobalUnicast() {
		return fmt.Errorf("--network-range %s: use a unicast range from /8 to /28, like 10.212.0.0/16", cidr)
	}
	return nil
}

func (a *app) down() *cobra.Command {
	var config machine.Config
	var grace time.Duration
	command := &cobra.Command{
		Use: "down", Short: "Stop this machine's workloads, and remove its links, rules, mounts and cgroups", Args: arity(0, 0),
		Long: "Stop `hostler up` and this machine's workloads, and remove its links, rules, mounts and cgroups.\n" +
			"The data is kept, and the next `hostler up` starts the workloads again.",
		RunE: func(command *cobra.Command, _ []string) error {
			config.Log = a.logger()
			if !command.Flags().Changed("grace") {
				grace = math.MaxInt64
			}
			stopped, err := machine.Down(command.Context(), config, grace)
			if err != nil {
				return err
			}
			result := struct {
				Stopped int `json:"stopped"`
			}{stopped}
			return show(a, result, func() { note("stopped %s of the node in %s", counted(stopped, "instance"), config.DataDir) })
		},
	}
	command.Flags().DurationVar(&grace, "grace", 0, "kill an instance after this long, if its own stop_grace is longer")
	machineFlags(command, &config)
	return command
}

func (a *app) doctor() *cobra.Command {
	var config machine.Config
	command := &cobra.Command{
		Use: "doctor", Short: "Check that this machine can be a node, and that the cluster answers", Args: arity(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			cluster, err := client.FindConfig()
			if command.Flags().Changed("data-dir") {
				cluster, err = client.ReadConfig(filepath.Join(config.DataDir, client.AdminFile))
			}
			checks := append(machine.Doctor(config), checkCluster(command.Context(), cluster, err)...)
			err = showTable(a, checks, "CHECK STATUS DETAIL", func(c machine.Check) []string { return []string{c.Name, string(c.Status), c.Detail} })
			if slices.ContainsFunc(checks, func(c machine.Check) bool { return c.Status == machine.Failed }) {
				return &exit{status: statusFailed, err: err}
			}
			return err
		},
	}
	machineFlags(command, &config)
	return command
}

// checkCluster takes a missing server for a warning, because doctor is what one runs before the first start.
func checkCluster(ctx context.Context, config client.Config, err error) []machine.Check {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var c *client.Client
	var nodes []api.Node
	if err == nil {
		if c, err = client.New(config); err == nil {
			nodes, err = c.Nodes(ctx)
		}
	}
	if err != nil {
		return []machine.Check{{Name: "server", Status: machine.Warning, Detail: err.Error()}}
	}
	checks := []machine.Check{{Name: "server", Status: machine.Passed, Detail: "answers at " + config.Address}}
	for _, node := range nodes {
		check := machine.Check{Name: "node:" + node.Name, Status: machine.Passed, Detail: fmt.Sprintf("%s; %v of %v cores and %s of %s reserved",
			node.State, node.CPUReserved, node.CPU, node.MemoryReserved.Rounded(), node.Memory.Rounded())}
		if node.State != api.NodeUp || len(node.Problems) > 0 {
			check.Status, check.Detail = machine.Failed, strings.Join(append([]string{string(node.State)}, node.Problems...), "; ")
		}
		checks = append(checks, check)
	}
	return checks
}

func (a *app) version() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version of this binary", Args: arity(0, 0),
		RunE: func(*cobra.Command, []string) error {
			build := buildinfo.Get()
			return show(a, build, func() { say("hostler %s (%s, %s)", build.Version, build.Go, build.Platform) })
		},
	}
}
