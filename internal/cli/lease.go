package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

type leaseFlags struct {
	sessionFlags
	count, priority                   int
	ttl, holdFor, wait                api.Duration
	key                               string
	fallbacks, secrets, files, labels []string
	holdOnFailure                     bool
}

func (a *app) lease() *cobra.Command {
	f := leaseFlags{wait: api.DefaultLeaseWait}
	command := &cobra.Command{
		Use: "lease BLUEPRINT/POOL[=COUNT]... [-- COMMAND [ARG...]]", Short: "Take unused instances of pools, all or none",
		Long: "Take unused instances of pools, all or none, and print the lease's ID. With a command, run that in the first\n" +
			"instance, keep the lease alive meanwhile, release it, and exit with the command's status.",
		Example: "  hostler lease ci/linux -- make test\n" +
			"  hostler lease ci/linux --secret NPM_TOKEN --hold-on-failure -- ./release\n" +
			"  hostler lease ci/linux=2 ci/postgres --ttl 2h  # prints the ID, for exec and release",
		Args: arity(1, math.MaxInt), ValidArgsFunction: completeNames(a, (*client.Client).Pools, func(p api.PoolStatus) string { return p.Name }),
	}
	f.add(command)
	flags := command.Flags()
	flags.IntVar(&f.count, "count", 1, "how many instances of each pool that has no =COUNT")
	positiveDurationVar(flags, &f.ttl, "ttl", "how long it lasts unless it is renewed (default 1h, or 1m with a command)")
	durationVar(flags, &f.wait, "wait", "how long to wait for the instances; 0 takes only those that are ready")
	flags.IntVar(&f.priority, "priority", api.DefaultPriority, "its place among the tenant's work; higher goes first")
	flags.StringArrayVar(&f.fallbacks, "fallback", nil, "a pool to use if the first is full, failing or without room; may be repeated")
	flags.StringArrayVar(&f.secrets, "secret", nil, "pass on your own variable of this NAME, which no command line then shows; may be repeated")
	flags.StringArrayVar(&f.files, "file", nil, "give each instance a local file, as /PATH=LOCAL; may be repeated")
	flags.StringArrayVar(&f.labels, "label", nil, "a NAME=VALUE by which to find it; may be repeated")
	flags.StringVar(&f.key, "idempotency-key", "", "a second command with the same key gets the same lease")
	flags.BoolVar(&f.holdOnFailure, "hold-on-failure", false, "keep the instances for debugging if the command fails")
	positiveDurationVar(flags, &f.holdFor, "hold-for", "how long they are then kept (default 1h)")
	command.RunE = func(command *cobra.Command, args []string) error {
		pools, program := args, []string(nil)
		if dash := command.ArgsLenAtDash(); dash >= 0 {
			pools, program = args[:dash], args[dash:]
		}
		request, err := f.request(pools, program, command.ArgsLenAtDash() >= 0)
		if err != nil {
			return badInput(err)
		}
		f.settleInput(command)
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			signals := make(chan os.Signal, 2)
			signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
			if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
				signal.Notify(signals, syscall.SIGHUP)
			}
			signal.Ignore(syscall.SIGPIPE) // output that nobody reads is an error then, and the lease is still released
			defer signal.Stop(signals)
			lease, err := f.take(ctx, c, request, signals)
			switch {
			case err != nil:
				return err
			case len(program) == 0:
				return show(a, lease, func() { say("%s", lease.ID) })
			}
			return f.use(ctx, c, lease, program, signals)
		})(command, nil)
	}
	command.AddCommand(a.listLeases())
	return command
}

// leaseVerbs maps what one may take for subcommands, beside ls, to the commands that they are.
var leaseVerbs = map[string]string{"list": "lease ls", "rm": "release LEASE", "release": "release LEASE", "renew": "renew LEASE", "hold": "hold LEASE"}

func (f *leaseFlags) request(pools, program []string, dashed bool) (r api.LeaseRequest, err error) {
	switch {
	case len(pools) == 0:
		return r, errors.New("name a pool before the --, like ci/linux")
	case !dashed && leaseVerbs[pools[0]] != "":
		return r, fmt.Errorf("%q is not a pool like ci/linux; did you mean `hostler %s`?", pools[0], leaseVerbs[pools[0]])
	case !dashed && len(pools) > 1 && !strings.Contains(pools[1], "/"):
		return r, fmt.Errorf("%.80q is not a pool like ci/linux; if it is a command, put -- before it", pools[1])
	case dashed && len(program) == 0:
		return r, errors.New("no command follows the --; give one, or leave the -- out")
	case !dashed && (f.holdOnFailure || f.input || f.terminal || f.user != "" || f.workdir != ""):
		return r, errors.New("--hold-on-failure, -i, -t, -u and -w are for a command; put one after --")
	case f.holdFor != 0 && !f.holdOnFailure:
		return r, errors.New("--hold-for goes with --hold-on-failure")
	}
	r = api.LeaseRequest{TTL: f.ttl, Attended: dashed, MayHold: f.holdFor, Priority: &f.priority}
	for _, text := range pools {
		name, number, counted := strings.Cut(text, "=")
		want := api.Want{Pool: name, Count: f.count}
		if counted {
			want.Count, _ = strconv.Atoi(number)
		}
		if want.Count < 1 {
			return r, fmt.Errorf("the count of %.80q must be a whole number from 1", text)
		}
		r.Pools = append(r.Pools, want)
	}
	r.Pools[0].Fallback = f.fallbacks
	if r.Labels, err = pairs("label", f.labels); err == nil {
		r.Endowment, err = f.endowment()
	}
	if faults := r.WithDefaults().Validate(); err == nil && len(faults) > 0 {
		err = api.Invalid("the lease", faults)
	}
	return r, err
}

func (f *leaseFlags) endowment() (e api.Endowment, err error) {
	env := f.env
	for _, name := range f.secrets {
		value, set := os.LookupEnv(name)
		if !set {
			return e, fmt.Errorf("--secret takes the name of one of your variables, and %.80q is not set", strings.Split(name, "=")[0])
		}
		env = append(env, name+"="+value)
	}
	if e.Env, err = pairs("env", env); err != nil {
		return e, err
	}
	e.Files = map[string]api.File{}
	for _, text := range f.files {
		inside, local, paired := strings.Cut(text, "=")
		if !paired {
			return e, fmt.Errorf("--file %q: write it as /PATH=LOCAL, like /root/.npmrc=./npmrc", text)
		}
		if e.Files[inside], err = readGift(local); err != nil {
			return e, fmt.Errorf("--file %s: %w", inside, err)
		}
	}
	return e, nil
}

// readGift reads a file, or a pipe such as a shell's <(…). Whether it is executable carries over.
func readGift(path string) (api.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return api.File{}, err
	}
	defer file.Close()
	var gift api.File
	if info, err := file.Stat(); err == nil && info.Mode()&0o100 != 0 {
		gift.Mode = "0700"
	}
	gift.Base64, err = io.ReadAll(io.LimitReader(file, int64(api.MaxEndowment)+1))
	return gift, err
}

// take waits for the lease, until a signal comes.
func (f *leaseFlags) take(ctx context.Context, c *client.Client, request api.LeaseRequest, signals <-chan os.Signal) (api.Lease, error) {
	ctx, leave := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	defer func() { leave(nil); <-watched }()
	go func() {
		defer close(watched)
		select {
		case received := <-signals:
			leave(exitBy(received))
		case <-ctx.Done():
		}
	}()
	lease, err := c.Lease(ctx, request, client.LeaseOptions{Wait: cmp.Or(f.wait.Std(), client.NoWait), IdempotencyKey: f.key, Waiting: func(lease api.Lease) {
		note("waiting: %s", lease.Standing())
	}})
	if err == nil && ctx.Err() != nil && f.key == "" {
		_, _ = c.Release(context.WithoutCancel(ctx), lease.ID) // or else it expires
	}
	return lease, cmp.Or(context.Cause(ctx), err)
}
