package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// localRef returns a reference without its tenant.
func localRef(ref string) string { return ref[strings.Index(ref, ":")+1:] }

// namesOne reports whether ref is the name or the ID of the first instance that it has found.
func namesOne(ref string, instances []api.Instance) bool {
	return len(instances) > 0 && (instances[0].ID == localRef(ref) || instances[0].Name == localRef(ref))
}

// pickInstance returns the instance that ref names. Of a service's, it takes the first that is ready, or else running.
func pickInstance(ctx context.Context, c *client.Client, ref string) (api.Instance, error) {
	instances, err := c.Instances(ctx, ref)
	switch {
	case err != nil:
		return api.Instance{}, err
	case len(instances) == 0:
		return api.Instance{}, fmt.Errorf("%s has no instances; scale it up first", ref)
	case api.IsLeaseID(localRef(ref)):
		return instances[0], nil
	case instances[0].Workload != instances[len(instances)-1].Workload:
		return api.Instance{}, badInputf("%s has several workloads; name one, like %s/%s", ref, instances[0].Blueprint, instances[0].Workload)
	case !namesOne(ref, instances) && slices.ContainsFunc(instances, func(i api.Instance) bool { return i.Lease != "" }):
		return api.Instance{}, badInputf("%s is a pool, whose instances have different holders; name a lease, or take one with `hostler lease %s/%s`", ref, instances[0].Blueprint, instances[0].Workload)
	}
	at := slices.IndexFunc(instances, func(i api.Instance) bool { return i.Ready })
	if at < 0 {
		at = slices.IndexFunc(instances, func(i api.Instance) bool { return i.State == api.StateRunning })
	}
	return instances[max(at, 0)], nil
}

func (a *app) ps() *cobra.Command {
	return &cobra.Command{
		Use: "ps [REF]", Short: "List instances: all, or those of a blueprint or a workload", Args: arity(0, 1), ValidArgsFunction: a.completeRefs(1),
		Example: "  hostler ps\n  hostler ps shop/web -o json",
		RunE:    a.listInstances(""),
	}
}

// listInstances lists those of one kind, or all.
func (a *app) listInstances(kind api.Kind) func(*cobra.Command, []string) error {
	return a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		list := func(c *client.Client, ctx context.Context) ([]api.Instance, error) {
			instances, err := c.Instances(ctx, optional(args))
			return slices.DeleteFunc(instances, func(i api.Instance) bool { return kind != "" && i.Kind != kind }), err
		}
		if len(args) == 0 {
			list = pointingElsewhere(a, list)
		}
		instances, err := list(c, ctx)
		if err != nil {
			return err
		}
		return showTable(a, instances, "NAME ID KIND NODE STATE READY ADDRESS PORTS RESTARTS AGE REASON", instanceRow)
	})
}

func instanceRow(i api.Instance) []string {
	var ports []string
	for _, p := range i.Ports {
		ports = append(ports, strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%s:%d:%d/%s", p.Address, p.Port, p.To, p.Protocol), ":"), "/tcp"))
	}
	ready := map[bool]string{true: "yes", false: "no"}[i.Ready]
	kind := string(i.Kind) + map[bool]string{true: "(emulated)"}[i.Emulated]
	reason := strings.TrimSuffix(strings.TrimPrefix(i.Lease+": "+i.Reason, ": "), ": ")
	return []string{i.Name, i.ID, kind, i.Node, string(i.State), ready, i.Address, strings.Join(ports, ","), strconv.Itoa(i.Restarts), age(i.Created), reason}
}

// An inspectedService is what inspect prints of a service.
type inspectedService struct {
	Name string `json:"name"`
	api.ServiceStatus
	Spec      api.Service    `json:"spec"`
	Instances []api.Instance `json:"instances"`
}

// An inspectedJob is what inspect prints of a job.
type inspectedJob struct {
	Name string `json:"name"`
	api.JobStatus
	Spec      api.Job        `json:"spec"`
	Instances []api.Instance `json:"instances"`
}

// An inspectedPool is what inspect prints of a pool.
type inspectedPool struct {
	api.PoolStatus
	Spec      api.Pool       `json:"spec"`
	Instances []api.Instance `json:"instances"`
}

func (a *app) inspect() *cobra.Command {
	return &cobra.Command{
		Use: "inspect REF", Short: "Print all that is known of a blueprint, a workload, an instance or a lease", Args: arity(1, 1), ValidArgsFunction: a.completeRefs(2),
		Long:    "Print all that is known of a blueprint, a workload, an instance or a lease, as YAML or JSON.",
		Example: "  hostler inspect shop/web-0\n  hostler inspect shop -o json",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if api.IsLeaseID(args[0]) {
				lease, err := c.GetLease(ctx, args[0])
				if err != nil {
					return err
				}
				return showDocument(a, lease)
			}
			instances, err := c.Instances(ctx, args[0])
			if err != nil {
				return err
			}
			if namesOne(args[0], instances) {
				instance, err := c.Instance(ctx, instances[0].ID)
				if err != nil {
					return err
				}
				return showDocument(a, instance)
			}
			if tenant, _, named := strings.Cut(args[0], ":"); named {
				c.Tenant = tenant
			}
			name, service, _ := strings.Cut(localRef(args[0]), "/")
			applied, err := c.Blueprint(ctx, name)
			if err != nil {
				return err
			}
			if service == "" {
				return showDocument(a, applied)
			}
			if pool, isPool := applied.Spec.Pools[service]; isPool {
				return showDocument(a, inspectedPool{applied.Pools[service], pool, instances})
			}
			if job, isJob := applied.Spec.Jobs[service]; isJob {
				return showDocument(a, inspectedJob{name + "/" + service, applied.Jobs[service], job, instances})
			}
			return showDocument(a, inspectedService{name + "/" + service, applied.Services[service], applied.Spec.Services[service], instances})
		}),
	}
}

func (a *app) why() *cobra.Command {
	return &cobra.Command{
		Use: "why REF", Short: "Explain the state of a blueprint, a workload, an instance or a lease", Args: arity(1, 1), ValidArgsFunction: a.completeRefs(2),
		Long: "Explain the state of a blueprint, a workload, an instance or a lease: why it waits or was evicted, the rules\n" +
			"that apply, the connections that were dropped, and the latest events.",
		Example: "  hostler why shop/db-0",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			explanation, err := c.Why(ctx, args[0])
			if err != nil {
				return err
			}
			return show(a, explanation, func() {
				say("%s", explanation.Summary)
				for _, detail := range explanation.Details {
					say("  %s", detail)
				}
				if len(explanation.Events) > 0 {
					say("latest events:")
				}
				for _, event := range explanation.Events {
					say("  %s", describeEvent(event))
				}
			})
		}),
	}
}
