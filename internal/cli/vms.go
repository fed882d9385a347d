package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func (a *app) vm() *cobra.Command {
	return group("vm", "Work with virtual machines", a.listVMs(), a.vmConsole(),
		a.power(api.PowerStart, "Start a VM that is stopped, from its own disks"),
		a.power(api.PowerStop, "Shut a VM down; it keeps its disks, its address and its room"),
		a.power(api.PowerReboot, "Shut a VM down and start it again"),
		a.power(api.PowerPause, "Freeze a VM, with its memory"),
		a.power(api.PowerResume, "Have a paused VM go on"),
		a.snapshot(), a.migrate(), a.removeVM())
}

func (a *app) listVMs() *cobra.Command {
	return &cobra.Command{
		Use: "ls [REF]", Short: "List VMs as ps does: all, or those of a blueprint or a workload", Args: arity(0, 1), ValidArgsFunction: a.completeRefs(1),
		Example: "  hostler vm ls\n  hostler vm ls shop -o json",
		RunE:    a.listInstances(api.KindVM),
	}
}

// pickVM does not guess among several, for what is done to a VM is not done to its twins.
func pickVM(ctx context.Context, c *client.Client, ref string) (api.Instance, error) {
	instances, err := c.Instances(ctx, ref)
	if err != nil {
		return api.Instance{}, err
	}
	if len(instances) > 1 && !api.IsLeaseID(localRef(ref)) && !namesOne(ref, instances) {
		return api.Instance{}, badInputf("%s has %d instances; name one, like %s", ref, len(instances), instances[0].Name)
	}
	return pickInstance(ctx, c, ref)
}

// onVM returns a command that carries out an operation on one VM.
func (a *app) onVM(name, short string, start func(context.Context, *client.Client, api.Instance, client.ChangeOptions) (api.Operation, error)) *cobra.Command {
	command := &cobra.Command{Use: name + " REF", Short: short, Example: "  hostler vm " + name + " shop/db-0", Args: arity(1, 1), ValidArgsFunction: a.completeRefs(2)}
	perform := a.operating(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return perform(command.Context(), func(c *client.Client, options client.ChangeOptions) (api.Operation, error) {
			instance, err := pickVM(command.Context(), c, args[0])
			if err != nil {
				return api.Operation{}, err
			}
			return start(command.Context(), c, instance, options)
		})
	}
	return command
}

func (a *app) power(action api.PowerAction, short string) *cobra.Command {
	request := api.PowerRequest{Action: action}
	command := a.onVM(string(action), short, func(ctx context.Context, c *client.Client, vm api.Instance, options client.ChangeOptions) (api.Operation, error) {
		return c.Power(ctx, vm.ID, request, options)
	})
	if action == api.PowerStop || action == api.PowerReboot {
		command.Flags().BoolVar(&request.Force, "force", false, "cut its power at once")
	}
	return command
}

func (a *app) migrate() *cobra.Command {
	var request api.MigrateRequest
	command := a.onVM("migrate", "Move a VM to another node while it runs", func(ctx context.Context, c *client.Client, vm api.Instance, options client.ChangeOptions) (api.Operation, error) {
		return c.Migrate(ctx, vm.ID, request, options)
	})
	command.Example += " --to n3"
	timeout := command.Flags().Lookup("timeout")
	timeout.DefValue, timeout.Usage = "2h", "call it off if it has not ended by then" // whole disks are copied
	_ = timeout.Value.Set(timeout.DefValue)
	command.Flags().StringVar(&request.To, "to", "", "the node (default: the one with the most free memory)")
	command.Flags().BoolVar(&request.Cold, "cold", false, "shut it down first, so that the nodes' processors may differ")
	return command
}

func (a *app) removeVM() *cobra.Command {
	var mustAsk func() bool
	command := a.onVM("rm", "Delete a VM with its disks; its service makes a new one from the image", func(ctx context.Context, c *client.Client, vm api.Instance, options client.ChangeOptions) (api.Operation, error) {
		if mustAsk() {
			if err := confirmDeletion("the disks of " + vm.Name); err != nil {
				return api.Operation{}, err
			}
		}
		return c.RemoveVM(ctx, vm.ID, options)
	})
	mustAsk = yesFlag(command)
	return command
}

func (a *app) snapshot() *cobra.Command {
	var request api.SnapshotRequest
	command := &cobra.Command{
		Use: "snapshot REF NAME", Short: "Make a VM's disks the next version of an image, while it runs", Args: arity(2, 2), ValidArgsFunction: a.completeRefs(2),
		Example: "  hostler vm snapshot shop/db db --tag before-upgrade --keep 10",
	}
	command.Flags().StringArrayVar(&request.Tags, "tag", nil, "a tag for this version, besides vN and latest; may be repeated")
	command.Flags().IntVar(&request.Keep, "keep", 5, "how many versions stay, besides those that are used or tagged")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		if request.Name = args[1]; request.Keep < 1 {
			return badInputf("--keep must be at least 1")
		}
		if err := api.CheckVersionedName(request.Name, request.Tags); err != nil {
			return badInput(err)
		}
		instance, err := pickVM(ctx, c, args[0])
		if err != nil {
			return err
		}
		stop := newBoard().watch(func() []string { return []string{"copying the disks of " + instance.Name} })
		image, err := c.Snapshot(ctx, instance.ID, request)
		if stop(); err != nil {
			return err
		}
		return show(a, image, func() { say("%s", image.Name) })
	})
	return command
}
