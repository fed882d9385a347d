package control

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// findVM makes a VM the subject of an operation. One that belongs to no service is found only if others is set.
func findVM(v *store.View, operation *state.Operation, id string, others bool) (*state.Instance, error) {
	instance, err := state.FindInstance(v, id)
	if err != nil {
		return nil, err
	}
	operation.Tenant, operation.Blueprint, operation.Workload = instance.Tenant, instance.Blueprint, instance.Workload.Workload
	operation.Target, operation.Instance, operation.Holder = instance.Name(), id, instance.Holder
	refuse := func(status int, cause string) (*state.Instance, error) {
		return nil, api.Problemf(status, "%s %s", instance.Name(), cause)
	}
	switch {
	case state.Templates.Get(v, instance.Template).Spec.Kind != api.KindVM:
		return refuse(http.StatusUnprocessableEntity, "is not a VM; `hostler vm ls` lists those that are")
	case instance.Attached || instance.IsIdle() || !others && (instance.Job || instance.Pooled):
		return refuse(http.StatusUnprocessableEntity, "belongs to a job, a pool or a run, whose VMs start once and stay on their node; declare a VM that is to last as a service")
	case instance.Stop || instance.Leaving:
		return refuse(http.StatusConflict, "is being removed; `hostler ps` shows whether another takes its place")
	case instance.Node == "":
		return refuse(http.StatusConflict, "is pending; `hostler why "+instance.Name()+"` says why")
	case instance.Migration.ID != "" && operation.Kind != api.OperationRemove:
		return refuse(http.StatusConflict, "is on its way to "+instance.Migration.To+"; try again afterwards")
	}
	return instance, nil
}

// Power starts, stops, reboots, pauses or resumes a VM.
func (c *Controller) Power(ctx context.Context, request Request, id string, power api.PowerRequest) (api.Operation, error) {
	return c.start(ctx, request, api.OperationPower, id+state.Hash(power), func(tx *store.Tx, operation *state.Operation) error {
		pausing := power.Action == api.PowerPause || power.Action == api.PowerResume
		found, err := findVM(tx.View, operation, id, pausing)
		if err != nil {
			return err
		}
		if power.Action != api.PowerStop {
			if err := state.GrantsOf(tx.View, found.Tenant).Refusal(found.Name(), state.Templates.Get(tx.View, found.Template).Needs()); err != nil {
				return err
			}
		}
		instance, off := *found, found.Power == link.PowerStopped || found.Heard() && found.Status.State.Finished()
		switch {
		case pausing && off:
			return api.Problemf(http.StatusConflict, "%s is not running; `hostler vm start %[1]s` starts it", instance.Name())
		case power.Action == api.PowerPause:
			instance.Power = link.PowerPaused
		case power.Action == api.PowerStop && (instance.Power != link.PowerStopped || power.Force && instance.Status.State != api.StateStopped):
			instance = restarted(tx, instance)
			instance.Power, instance.Force = link.PowerStopped, power.Force
		case power.Action == api.PowerReboot || power.Action == api.PowerStart && off:
			instance = restarted(tx, instance)
			instance.Power, instance.Force = "", power.Force
		case power.Action != api.PowerStop:
			instance.Power = ""
		}
		operation.Action, operation.Power = power.Action, instance.Power
		state.Instances.Put(tx, instance)
		return nil
	})
}

// RemoveVM deletes a VM with its disks. Its service makes another, from its image.
func (c *Controller) RemoveVM(ctx context.Context, request Request, id string) (api.Operation, error) {
	return c.start(ctx, request, api.OperationRemove, id, func(tx *store.Tx, operation *state.Operation) error {
		instance, err := findVM(tx.View, operation, id, false)
		if err == nil {
			retire(tx, instance)
			c.instanceEvent(tx, instance, api.EventVMDeleted, "is deleted with its disks, as was asked")
		}
		return err
	})
}

func isOnVM(operation *state.Operation) bool {
	return operation.Kind == api.OperationPower || operation.Kind == api.OperationMigrate || operation.Kind == api.OperationRemove
}

// assessVM follows an operation on one VM.
func (c *Controller) assessVM(v *store.View, operation *state.Operation) (p progress) {
	instance := state.Instances.Get(v, operation.Instance)
	if removing := operation.Kind == api.OperationRemove; instance == nil || instance.Lost || instance.Stop && !removing {
		if !removing {
			p.failure.cause = "the VM was removed meanwhile"
		}
		return p
	}
	node, status := state.Nodes.Get(v, instance.Node), instance.Status
	switch moved := instance.Moved; {
	case instance.Stop:
		p.waiting = obstacleAt(instance, "is stopping")
	case operation.Kind == api.OperationMigrate && instance.Migration.ID == operation.ID:
		p.waiting.cause = instance.Name() + " is on its way to " + instance.Migration.To
	case operation.Kind == api.OperationMigrate && moved.ID == operation.ID && moved.Error != "":
		p.failure.cause = instance.Name() + " stays on " + instance.Node + ": " + moved.Error
	case operation.Kind == api.OperationPower && instance.Power != operation.Power:
		p.failure.cause = "a later request has overruled it"
	case node.State == api.NodeDown:
		p.failure.cause = fmt.Sprintf("%s is on %s, which has gone silent; check that `hostler up` runs there", instance.Name(), node.Name)
	case node.Linked && status.State == api.StateStopping:
		p.waiting = obstacleAt(instance, "is shutting down")
	case !node.Linked || moved.Landing || !instance.Heard() || c.holdsUp(v, operation, instance.NetworkGeneration) != "":
		p.waiting.cause = instance.Name() + " is waiting for " + node.Name
	case instance.Settled(), operation.Kind == api.OperationMigrate && !moved.Cold && status.State == api.StateRunning:
	case instance.Failing() && instance.Power == "":
		p.failure = obstacleAt(instance, "failed: %s", status.Reason)
	default:
		p.waiting = obstacleAt(instance, "is %s%s", status.State, because(true, status.Reason))
	}
	p.steps = []api.Step{{Workload: operation.Workload, Count: 1, Done: p.waiting.cause == "", Waiting: p.waiting.cause}}
	if p.waiting.cause == "" && p.failure.cause == "" {
		p.steps[0].Ready = 1
	}
	return p
}

// observeVM takes in what only a VM reports.
func (c *Controller) observeVM(tx *store.Tx, instance *state.Instance, was link.Status) {
	status, spec := instance.Status, state.Templates.Get(tx.View, instance.Template).Spec
	if spec.Kind != api.KindVM {
		return
	}
	// A short run may be over by the time of the first report.
	instance.Booted, instance.Moved.Landing = instance.Booted || status.PID != 0 || status.LastExit != nil, false
	instance.Precious = isPrecious(tx.View, instance)
	dropVolumesOf(instance, spec)
	if status.State != was.State && (status.State == api.StatePaused || status.State == api.StateStopped && !instance.Stop) {
		c.instanceEvent(tx, instance, map[api.State]api.EventKind{api.StatePaused: api.EventVMPaused, api.StateStopped: api.EventVMStopped}[status.State], string(status.State))
	}
	if status.Stalled && !was.Stalled {
		c.instanceEvent(tx, instance, api.EventVMStalled, state.StalledReason)
	}
	for _, sign := range status.Console {
		if !tx.Full() && !slices.Contains(was.Console, sign) {
			c.instanceEvent(tx, instance, api.ConsoleEvent(sign.Name), sign.Line)
		}
	}
}
