package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// How much an explanation lists.
const (
	explainedInstances = 10
	explainedEvents    = 10
)

func (l *Leader) why(ctx context.Context, in *whyRequest) (api.Explanation, error) {
	if api.IsLeaseID(in.Ref) {
		return l.whyLease(in.Ref)
	}
	var instances []api.Instance
	caller, sees := callerOf(ctx), sightOf(ctx)
	target, err := read(l, func(v *store.View) (state.Target, error) {
		target, err := state.Resolve(v, in.Tenant, in.Ref)
		if err == nil && target.Instance == nil { // the ID of a leased instance may also be a blueprint's name
			err = demand(caller, api.RoleViewer, target.Tenant)
		}
		if err == nil {
			for _, instance := range target.Instances(v) {
				instances = append(instances, instanceFor(v, caller, instance))
			}
		}
		return target, err
	})
	if err != nil {
		return l.whyGone(in, err)
	}
	explanation := api.Explanation{Name: target.Name()}
	err = cmp.Or(l.addReasons(instances, sees), l.consult(func(cluster *schedule.Cluster) {
		for i := 0; i < len(instances) && explanation.Waiting == nil; i++ {
			if explanation.Waiting = cluster.Explain(instances[i].ID, time.Now(), sees); explanation.Waiting != nil {
				explanation.Details = describeWait(instances[i].Name, *explanation.Waiting)
			}
		}
	}))
	l.Store.Read(func(v *store.View) { explain(v, target, instances, sees, &explanation) })
	if !sees(target.Tenant) { // it is asked by the holder of a lease, and the drops are those of all holders
		return explanation, err
	}
	if target.Workload.Workload != "" {
		explanation.Details = append(explanation.Details, l.describeDrops(ctx, target.Workload)...)
	}
	return explanation, err
}

// whyGone explains an instance that has no record any more, such as an evicted one, by its events. Without any it returns notFound.
func (l *Leader) whyGone(in *whyRequest, notFound error) (explanation api.Explanation, err error) {
	l.Store.Read(func(v *store.View) { explanation.Events = latestEvents(v, in.Tenant, in.Ref) })
	if len(explanation.Events) == 0 || slices.ContainsFunc(explanation.Events, func(event api.Event) bool {
		return event.Object != explanation.Events[0].Object || event.Instance == ""
	}) {
		return explanation, notFound
	}
	explanation.Name = explanation.Events[0].Object
	explanation.Summary = explanation.Name + " has been removed"
	for _, event := range explanation.Events {
		if event.Code == api.EventInstanceEvicted.Code() {
			explanation.Summary = explanation.Name + " was " + event.Message
		}
	}
	return explanation, nil
}

// latestEvents leaves out the cluster's own. Its caller has checked the tenant that ref may name.
func latestEvents(v *store.View, tenant, ref string) []api.Event {
	sieve := state.EventSieve{Ref: ref, Covers: func(other string) bool { return other == tenant }, Sees: func(other string) bool { return other != "" }}
	latest, _ := chronicle(Chronology{Paging: Paging{Limit: explainedEvents}, Newest: true}, state.Events.Each(v), func(event *state.Event) (uint64, bool) {
		concerns, _ := sieve.Concerns(event)
		return event.Sequence, concerns
	}, func(event *state.Event) api.Event { return event.Event })
	slices.Reverse(latest.Items)
	return latest.Items
}

// describeWait leaves out the counts of nodes, which the instance's reason has.
func describeWait(name string, wait api.Wait) (lines []string) {
	if wait.Place > 0 {
		lines = append(lines, fmt.Sprintf("%s is number %d of %d in the queue", name, wait.Place, wait.Queued))
	}
	if wait.NearestMiss != "" {
		lines = append(lines, "the nearest miss is "+wait.NearestMiss)
	}
	for i, remedy := range wait.Remedies {
		lines = append(lines, map[bool]string{true: "what would let it run: ", false: "or: "}[i == 0]+remedy)
	}
	return lines
}

// explain puts what is stored around the details that an explanation has of a wait.
func explain(v *store.View, target state.Target, instances []api.Instance, sees api.Sight, explanation *api.Explanation) {
	var details []string
	if instance := target.Instance; instance != nil {
		explanation.Summary, details = explainInstance(instances[0])
		if node := state.Nodes.Get(v, instance.Node); node != nil && node.State != api.NodeUp && instance.HoldsRoom() && !instance.Lost && instance.Pinned == "" && !control.IsTied(v, instance) && !instance.Pooled {
			grace := api.Duration(cmp.Or(state.Templates.Get(v, instance.Template), &state.Template{}).Spec.Grace())
			details = append(details, fmt.Sprintf(
				"it is placed elsewhere once %s has been silent for %s, if there is room; if that machine is off for good, `hostler node rm --powered-off %[1]s` ends the wait", node.Name, grace))
		}
	} else {
		explanation.Summary, details = explainGroup(v, target, instances)
	}
	evicted := slices.DeleteFunc(target.Instances(v), func(i *state.Instance) bool { return i.WasEvicted == "" || i.Leaving })
	for _, instance := range evicted[:min(len(evicted), explainedInstances)] {
		details = append(details, instance.Name()+" was "+instance.WasEvicted)
	}
	explanation.Details = append(details, explanation.Details...)
	if !sees(target.Tenant) { // only the instance is the holder's, and its name has had other holders
		explanation.Events = latestEvents(v, target.Instance.Holder, target.Instance.ID)
		return
	}
	for _, service := range state.ServicesByBlueprint.Find(v, target.BlueprintKey()) {
		if target.Workload.Workload == "" || target.Workload == service.Workload {
			explanation.Details = append(explanation.Details, obstaclesOf(v, service)...)
		}
	}
	if target.Workload.Workload != "" && explanation.Waiting == nil {
		explanation.Details = append(explanation.Details, trafficOf(v, target.Workload, sees)...)
	}
	explanation.Events = latestEvents(v, target.Tenant, target.Name())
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
	if instance.Lease != "" {
		details = append(details, "it belongs to "+instance.Lease)
	}
	if instance.Lent {
		details = append(details, "it is lent to "+api.AnotherTenant)
	}
	if instance.Restarts > 0 {
		details = append(details, fmt.Sprintf("restarts: %d", instance.Restarts))
	}
	if exit := instance.LastExit; exit != nil && exit.Code != 0 {
		details = append(details, fmt.Sprintf("its last run %s; `hostler logs %s` shows what it wrote", exit, instance.Name))
	}
	return summaryOf(instance), details
}

func explainGroup(v *store.View, target state.Target, instances []api.Instance) (summary string, details []string) {
	// Jobs and pools have a line of their own.
	jobs := map[string]string{}
	for _, job := range state.ServicesByBlueprint.Find(v, target.BlueprintKey()) {
		switch name := job.Workload.Workload; {
		case cmp.Or(target.Workload.Workload, name) != name:
		case job.Batch != nil:
			jobs[name] = describeJob(job.Name(), control.JobStatus(v, job))
			details = append(details, jobs[name])
		case job.Stock != nil:
			pool, _ := control.PoolStatus(v, job)
			jobs[name] = describePool(pool)
			details = append(details, jobs[name])
		}
	}
	ready, serving, said, notable := map[string]bool{}, map[string]bool{}, map[string]bool{}, 0
	for _, shown := range instances {
		if jobs[shown.Workload] == "" {
			if serving[shown.Name] = true; shown.Ready { // one that is lost or leaving has its successor's name
				ready[shown.Name] = true
			}
		} else if shown.State == api.StateSucceeded {
			continue
		}
		if same := shown.Workload + " " + shown.Reason; !shown.Ready || shown.Reason != "" {
			if line := summaryOf(shown); len(details) < explainedInstances && (shown.State != api.StatePending || !said[same]) && !slices.Contains(details, line) {
				details, said[same] = append(details, line), true
			} else {
				notable++
			}
		}
	}
	if notable > 0 {
		details = append(details, fmt.Sprintf("and %d more; `hostler ps %s` lists them", notable, target.Name()))
	}
	switch {
	case len(serving) == 0 && len(jobs) == 1:
		return details[0], details[1:]
	case len(serving) == 0 && len(jobs) > 1:
		return fmt.Sprintf("%s has %d jobs or pools", target.Name(), len(jobs)), details
	case len(serving) == 0:
		return target.Name() + " has no instances, because its count is 0 or no node suits it", nil
	}
	return fmt.Sprintf("%s has %d of %d instances ready", target.Name(), len(ready), len(serving)), details
}

func describeJob(name string, job api.JobStatus) string {
	if job.State == api.StateScheduled {
		return name + " is scheduled" + describeTimes(job)
	}
	text := fmt.Sprintf("%s %s %s: %d of %d succeeded", name, map[bool]string{false: "is", true: "has"}[job.State.Finished()], job.State, job.Succeeded, job.Count)
	for i, count := range []int{job.Failed, job.Running, job.Pending} {
		if count > 0 {
			text += fmt.Sprintf(", %d %s", count, []api.State{api.StateFailed, api.StateRunning, api.StatePending}[i])
		}
	}
	return text + describeTimes(job)
}

// obstaclesOf lists what holds a service back that no single instance shows.
func obstaclesOf(v *store.View, service *state.Service) (obstacles []string) {
	if service.Fault != "" {
		obstacles = append(obstacles, service.Workload.Workload+" has failed: "+service.Fault)
	}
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
func trafficOf(v *store.View, workload link.Workload, sees api.Sight) (lines []string) {
	mayConnect := false
	for _, declared := range state.Policies.All(v) {
		if !sees(declared.Tenant) {
			continue
		}
		isOurs := func(text string) bool {
			end, _ := api.ParseEnd(text, declared.Blueprint)
			return policy.WorkloadOf(end, declared.Tenant) == workload
		}
		for _, rule := range declared.Rules {
			from := slices.ContainsFunc(rule.From, isOurs)
			if mayConnect = mayConnect || from && declared.Tenant == workload.Tenant; from || slices.ContainsFunc(rule.To, isOurs) {
				lines = append(lines, strings.TrimPrefix(declared.Key(), workload.Tenant+":")+" allows "+rule.String())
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
		for _, route := range service.Routes {
			lines = append(lines, fmt.Sprintf("port %d gets the requests for %s", route.Port, route))
		}
	}
	if !mayConnect {
		lines = append(lines, "no rule lets it open a connection, so all that it tries is dropped")
	}
	return lines
}

// describeTimes ends the line of a job that has a schedule.
func describeTimes(job api.JobStatus) (text string) {
	if !job.Last.IsZero() {
		text += "; its last run was that of " + job.Last.Format(time.RFC3339)
	}
	if !job.Next.IsZero() {
		text += "; its next is at " + job.Next.Format(time.RFC3339)
	}
	return text
}

func (l *Leader) whyLease(id string) (api.Explanation, error) {
	lease, err := l.findLease(id)
	if err != nil {
		return api.Explanation{}, err
	}
	explanation := api.Explanation{Name: id, Summary: lease.Outcome()}
	switch until := lease.Expires.Format("2006-01-02 15:04:05 MST"); lease.State {
	case api.LeaseWaiting:
		if explanation.Summary = id + " is waiting: " + lease.Reason; lease.Place > 0 {
			explanation.Details = []string{fmt.Sprintf("it is number %d in the queue", lease.Place)}
		}
		err = l.consult(func(cluster *schedule.Cluster) {
			explanation.Details = append(explanation.Details, describeExcess(lease.Tenant, cluster.Standing(lease.Tenant))...)
		})
	case api.LeaseActive:
		explanation.Summary = id + " is active until " + until + ", unless it is renewed"
	case api.LeaseHeld:
		explanation.Summary = id + " is held until " + until + ": " + lease.Reason
	}
	for _, leased := range lease.Instances {
		explanation.Details = append(explanation.Details, fmt.Sprintf("%s on %s, at %s", leased.Name, leased.Node, leased.Address))
	}
	l.Store.Read(func(v *store.View) { explanation.Events = latestEvents(v, lease.Tenant, id) })
	return explanation, err
}

// describeExcess says where a tenant that waits has more than its share, which is why others overtake it.
func describeExcess(tenant string, uses []api.Use) (lines []string) {
	for _, use := range uses {
		if has, share := math.Round(100*use.Dominant), math.Round(100*use.Fair); has > share {
			lines = append(lines, fmt.Sprintf("%s uses %.0f%% of the partition %s, and its share is %.0f%%, so tenants that are below theirs go first", tenant, has, use.Partition, share))
		}
	}
	return lines
}

func describePool(pool api.PoolStatus) string {
	text := fmt.Sprintf("%s has %d of %d instances ready, %d starting and %d leased, of at most %d", pool.Name, pool.Ready, pool.Target, pool.Starting, pool.Leased, pool.Max)
	if pool.Waiting > 0 {
		text += fmt.Sprintf("; leases that wait: %d", pool.Waiting)
	}
	if pool.Reason != "" {
		text += "; " + pool.Reason
	}
	return text
}
