package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hostler/hostler/internal/policy"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// How much an explanation lists.
const (
	explainedInstances = 10
	explainedEvents    = 10
)

func (l *Leader) why(ctx context.Context, in *whyRequest) (api.Explanation, error) {
	var explanation api.Explanation
	hosts := map[string]bool{}
	target, err := read(l, func(v *store.View) (state.Target, error) {
		target, err := state.Resolve(v, in.Tenant, in.Ref)
		if err == nil {
			explanation = explain(v, target)
			for _, instance := range state.InstancesByWorkload.Find(v, target.WorkloadKey()) {
				hosts[instance.Node] = true
			}
		}
		return target, err
	})
	nodes := slices.DeleteFunc(l.linked(), func(node *nodeLink) bool { return !hosts[node.peer.Name] })
	counts, _ := askAll[link.Drops](ctx, nodes, "/drops?workload="+url.QueryEscape(target.WorkloadKey()), nil)
	explanation.Details = append(explanation.Details, describeDrops(target.Workload, counts)...)
	return explanation, err
}

// describeDrops adds up what the nodes have dropped of a workload's connections.
func describeDrops(workload link.Workload, counts []link.Drops) (lines []string) {
	total, byTarget := uint64(0), map[string]uint64{}
	for _, drops := range counts {
		total += drops.Packets
		for _, dropped := range drops.Targets {
			byTarget[strings.TrimPrefix(dropped.Target, workload.Tenant+":")+" on "+dropped.Port] += dropped.Packets
		}
	}
	if total == 0 {
		return nil
	}
	targets := slices.SortedFunc(maps.Keys(byTarget), func(a, b string) int { return cmp.Or(cmp.Compare(byTarget[b], byTarget[a]), cmp.Compare(a, b)) })
	lines = []string{fmt.Sprintf("packets from %s that were dropped, because no rule allows them: %d", workload.Workload, total)}
	for _, target := range targets[:min(len(targets), explainedInstances)] {
		lines = append(lines, fmt.Sprintf("  refused: %s (%d)", target, byTarget[target]))
	}
	return lines
}

func explain(v *store.View, target state.Target) api.Explanation {
	explanation := api.Explanation{Name: target.Name()}
	if target.Instance != nil {
		explanation.Summary, explanation.Details = explainInstance(instanceOf(v, target.Instance))
		if node, spec := state.Nodes.Get(v, target.Instance.Node), state.Templates.Get(v, target.Instance.Template).Spec; node != nil && node.State != api.NodeUp && !target.Instance.Lost {
			explanation.Details = append(explanation.Details, fmt.Sprintf(
				"it is placed elsewhere once %s has been silent for %s, if there is room; if that machine is off for good, `hostler node rm --powered-off %[1]s` ends the wait", node.Name, api.Duration(spec.Grace())))
		}
	} else {
		explanation.Summary, explanation.Details = explainGroup(v, target)
	}
	for _, service := range state.ServicesByBlueprint.Find(v, target.BlueprintKey()) {
		if target.Workload.Workload == "" || target.Workload == service.Workload {
			explanation.Details = append(explanation.Details, obstaclesOf(v, service)...)
		}
	}
	if target.Workload.Workload != "" {
		explanation.Details = append(explanation.Details, trafficOf(v, target.Workload)...)
	}
	events := eventsAbout(v, About{Scope{target.Tenant}, target.Name()})
	for _, event := range events[max(0, len(events)-explainedEvents):] {
		explanation.Events = append(explanation.Events, event.Event)
	}
	return explanation
}

func summaryOf(instance api.Instance) string {
	summary := instance.Name + " is " + string(instance.State)
	switch {
	case instance.Ready:
		summary += " and ready"
	case instance.State == api.StateRunning:
		summary += " but not ready"
	case instance.State.Finished():
		summary = instance.Name + " has " + string(instance.State)
	}
	if instance.Reason != "" {
		summary += ": " + instance.Reason
	}
	return summary
}

func explainInstance(instance api.Instance) (summary string, details []string) {
	if instance.Node != "" {
		details = append(details, fmt.Sprintf("it is on %s, at %s", instance.Node, instance.Address))
	}
	if instance.Restarts > 0 {
		details = append(details, fmt.Sprintf("restarts: %d", instance.Restarts))
	}
	if exit := instance.LastExit; exit != nil && exit.Code != 0 {
		details = append(details, fmt.Sprintf("its last run %s; `hostler logs %s` shows what it wrote", exit, instance.Name))
	}
	return summaryOf(instance), details
}

func explainGroup(v *store.View, target state.Target) (summary string, details []string) {
	instances, ready, notable := target.Instances(v), 0, 0
	for _, instance := range instances {
		shown := instanceOf(v, instance)
		if shown.Ready {
			ready++
		}
		if !shown.Ready || shown.Reason != "" {
			if notable++; notable <= explainedInstances {
				details = append(details, summaryOf(shown))
			}
		}
	}
	if more := notable - explainedInstances; more > 0 {
		details = append(details, fmt.Sprintf("and %d more; `hostler ps %s` lists them", more, target.Name()))
	}
	if len(instances) == 0 {
		return target.Name() + " has no instances, because its count is 0", nil
	}
	return fmt.Sprintf("%s has %d of %d instances ready", target.Name(), ready, len(instances)), details
}

// obstaclesOf lists what holds a service back that no single instance shows.
func obstaclesOf(v *store.View, service *state.Service) (obstacles []string) {
	if service.Blocked != "" {
		obstacles = append(obstacles, service.Blocked)
	}
	for _, node := range state.Nodes.All(v) {
		if why := node.Network.Blocked[service.Key()]; why != "" {
			obstacles = append(obstacles, fmt.Sprintf("%s is not published on %s: %s", service.Workload.Workload, node.Name, why))
		}
	}
	return obstacles
}

// trafficOf lists the rules that name a workload, for a dropped packet is a common reason to ask why.
func trafficOf(v *store.View, workload link.Workload) (lines []string) {
	mayConnect := false
	for _, declared := range state.Policies.All(v) {
		isOurs := func(text string) bool {
			end, _ := api.ParseEnd(text, declared.Blueprint)
			return policy.WorkloadOf(end, declared.Tenant) == workload
		}
		for _, rule := range declared.Rules {
			from := slices.ContainsFunc(rule.From, isOurs)
			if mayConnect = mayConnect || from; from || slices.ContainsFunc(rule.To, isOurs) {
				lines = append(lines, declared.Blueprint+" allows "+rule.String())
			}
		}
	}
	if service := state.Services.Get(v, workload.WorkloadKey()); service != nil {
		for _, publish := range service.Publish {
			line := fmt.Sprintf("port %d is published as %s", publish.To, publish.NodePort())
			if len(publish.From) > 0 {
				line += ", only to " + strings.Join(publish.From, ", ")
			}
			lines = append(lines, line)
		}
	}
	if !mayConnect {
		lines = append(lines, "no rule lets it open a connection, so all that it tries is dropped")
	}
	return lines
}
