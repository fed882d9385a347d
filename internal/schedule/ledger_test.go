package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

// A ledger is what the scheduler was told and has decided. All else is worked out from it afresh, in the plainest way.
type ledger struct {
	now     time.Time
	tenancy api.Tenancy
	nodes   map[string]Node
	tasks   map[string]Task
	// promised holds pending tasks, each with the seat that it is to have.
	promised map[string]Task
}

func (l ledger) list() []Task {
	return slices.SortedFunc(maps.Values(l.tasks), func(a, b Task) int { return strings.Compare(a.ID, b.ID) })
}

func only(tasks []Task, keep func(Task) bool) (kept []Task) {
	for i := range tasks {
		if keep(tasks[i]) {
			kept = append(kept, tasks[i])
		}
	}
	return kept
}

func except(tasks []Task, others ...Task) []Task {
	return only(tasks, func(t Task) bool {
		return !slices.ContainsFunc(others, func(other Task) bool { return other.ID == t.ID })
	})
}

func needsOf(tasks []Task, counts func(*Task) bool) (sum Resources) {
	for i := range tasks {
		if counts(&tasks[i]) {
			for r, amount := range tasks[i].Request.Needs {
				sum[r] += amount
			}
		}
	}
	return sum
}

// exceeds looks only at the resources that a request needs.
func exceeds(sum, most Resources, r *Request) bool {
	for i := range sum {
		if r.Needs[i] > 0 && sum[i] > most[i] {
			return true
		}
	}
	return false
}

// present returns the tasks that occupy hardware now.
func (l ledger) present() []Task { return only(l.list(), func(t Task) bool { return t.Node != "" }) }

// planned returns the tasks that will, once all that is stopping has gone.
func (l ledger) planned() []Task {
	return slices.AppendSeq(only(l.present(), func(t Task) bool { return !t.Stopping || t.Renewing }), maps.Values(l.promised))
}

func (l ledger) waiting() []Task {
	return only(l.list(), func(t Task) bool { return t.Node == "" && l.promised[t.ID].ID == "" })
}

func (l ledger) label(node, key string) string {
	if key == api.LabelNode {
		return node
	}
	return l.nodes[node].Labels[key]
}

func (l ledger) answers(node string) bool {
	return slices.Contains([]api.NodeState{api.NodeUp, api.NodeFrozen, api.NodeDraining}, l.nodes[node].State)
}

// unsuited says why a node would not take a request even if it were empty, or "".
func (l ledger) unsuited(r *Request, n Node) string {
	for key, values := range r.On {
		if values != api.AnyValue && !slices.Contains(strings.Split(values, "|"), l.label(n.Name, key)) {
			return "on"
		}
	}
	switch {
	case n.Partition != r.Partition:
		return "partition"
	case r.Node != "" && r.Node != n.Name:
		return "node"
	case n.State != api.NodeUp && (r.Node == "" || !l.answers(n.Name)):
		return "state"
	case n.Labels[api.LabelDedicated] != "" && r.On[api.LabelDedicated] == "":
		return "dedicated"
	case len(r.Architectures) > 0 && !slices.Contains(r.Architectures, n.Labels[api.LabelArchitecture]):
		return "architecture"
	case r.Duration > 0 && !n.RebootAt.IsZero() && l.now.Add(r.Duration).After(n.RebootAt):
		return "reboot"
	}
	return ""
}

func takenOf(device, node string, tasks []Task) (milli int64) {
	for i := range tasks {
		for _, g := range tasks[i].Devices {
			if tasks[i].Node == node && g.Name == device {
				milli += g.Milli
			}
		}
	}
	return milli
}

func serves(d api.Device, need DeviceNeed) bool {
	return d.Kind == need.Kind && (len(need.Models) == 0 || slices.Contains(need.Models, d.Model))
}

// seatOn gives a task a node, and the first devices there that have room. There may be too few.
func (l ledger) seatOn(t Task, node string, others []Task) Task {
	t.Node, t.Devices = node, nil
	for _, need := range t.Request.Devices {
		lacking, each := need.Milli, min(need.Milli, 1000)
		for _, d := range l.nodes[node].Devices {
			if lacking > 0 && serves(d, need) && takenOf(d.Name, node, others)+each <= 1000 {
				t.Devices, lacking = append(t.Devices, api.Grant{Name: d.Name, Milli: each}), lacking-each
			}
		}
	}
	return t
}

// crowded says what a task's node lacks for it beside others, or "".
func (l ledger) crowded(t Task, others []Task) string {
	r, n := t.Request, l.nodes[t.Node]
	if exceeds(needsOf(others, func(o *Task) bool { return o.Node == t.Node }).plus(r.Needs, 1), n.Capacity, r) {
		return "room"
	}
	for _, need := range r.Devices {
		granted := int64(0)
		for _, g := range t.Devices {
			if g.Milli == min(need.Milli, 1000) && takenOf(g.Name, t.Node, others)+g.Milli <= 1000 &&
				slices.ContainsFunc(n.Devices, func(d api.Device) bool { return d.Name == g.Name && serves(d, need) }) {
				granted += g.Milli
			}
		}
		if granted != need.Milli {
			return "devices"
		}
	}
	for _, port := range r.Ports {
		if slices.ContainsFunc(others, func(o Task) bool { return o.Node == t.Node && slices.ContainsFunc(o.Request.Ports, port.Overlaps) }) {
			return "port"
		}
	}
	return ""
}

func (l ledger) beside(node, workload, label string, others []Task) (count int) {
	for i := range others {
		if o := &others[i]; o.Request.Workload == workload && !o.Leaving && l.label(o.Node, label) == l.label(node, label) {
			count++
		}
	}
	return count
}

// repelled says which spread or apart a task would break beside others, or "".
func (l ledger) repelled(t Task, others []Task) string {
	for label, most := range t.Request.Spread {
		if l.beside(t.Node, t.Request.Workload, label, others) >= most {
			return "spread"
		}
	}
	shuns := func(a, b *Task) bool {
		return slices.ContainsFunc(a.Request.Apart, func(n api.Neighbour) bool {
			return !n.Preferred && n.Workload == b.Request.Workload && l.label(a.Node, n.By) == l.label(b.Node, n.By)
		})
	}
	for i := range others {
		if o := &others[i]; !o.Leaving && (shuns(&t, o) || shuns(o, &t)) {
			return "apart"
		}
	}
	return ""
}

// lonely reports whether a task lacks a neighbour that it must be near. The first of those that seek each other needs none.
func (l ledger) lonely(t Task, others []Task) bool {
	return slices.ContainsFunc(t.Request.Near, func(n api.Neighbour) bool {
		if n.Preferred || l.beside(t.Node, n.Workload, n.By, others) > 0 {
			return false
		}
		return slices.ContainsFunc(others, func(o Task) bool { return o.Request.Workload == n.Workload && !o.Leaving }) ||
			!slices.ContainsFunc(l.list(), func(o Task) bool {
				return o.Request.Workload == n.Workload && slices.ContainsFunc(o.Request.Near, func(back api.Neighbour) bool { return !back.Preferred && back.Workload == t.Request.Workload })
			})
	})
}

// An account is a tenant in a partition. The own work of one that has children is in a further child, named by a last slash.
type account struct{ partition, name string }

func (l ledger) children(name string) (names []string) {
	for child := range l.tenancy.Tenants {
		if path.Dir(child) == name {
			names = append(names, child)
		}
	}
	return names
}

// lineOf returns the accounts that a request is charged to, from the top down.
func (l ledger) lineOf(r *Request) (line []account) {
	for name := r.Tenant; name != "."; name = path.Dir(name) {
		line = slices.Insert(line, 0, account{r.Partition, name})
	}
	if len(l.children(r.Tenant)) > 0 {
		line = append(line, account{r.Partition, r.Tenant + "/"})
	}
	return line
}

// fork returns the lines of two tenants from where they part.
func (l ledger) fork(a, b *Request) (ours, theirs []account) {
	for ours, theirs = l.lineOf(a), l.lineOf(b); ours[0] == theirs[0]; {
		ours, theirs = ours[1:], theirs[1:]
	}
	return ours, theirs
}

func (a account) pays(t *Task) bool {
	name := t.Request.Tenant + "/"
	return t.Request.Partition == a.partition && !t.Leaving && (name == a.name || strings.HasPrefix(name, a.name+"/"))
}

func (a account) used(tasks []Task) Resources {
	return needsOf(tasks, func(t *Task) bool { return a.pays(t) && !t.Request.Warm })
}

func (l ledger) shareOf(a account) api.Share { return l.tenancy.Tenants[a.name].In(a.partition) }

func (l ledger) capacityOf(partition string) (all, withGPUs Resources) {
	for _, n := range l.nodes {
		if n.Partition == partition && n.State != api.NodeDown {
			if all.add(n.Capacity, 1); n.Capacity[GPU] > 0 {
				withGPUs.add(n.Capacity, 1)
			}
		}
	}
	return all, withGPUs
}

func (l ledger) reserveOf(a account) Resources {
	parent := account{a.partition, path.Dir(a.name)}
	if strings.HasSuffix(a.name, "/") {
		left := l.reserveOf(parent)
		for _, child := range l.children(parent.name) {
			for r, amount := range l.reserveOf(account{a.partition, child}) {
				left[r] = max(left[r]-amount, 0)
			}
		}
		return left
	}
	reserve, given := l.askedBy(a)
	if given == [4]bool{} {
		return Resources{}
	}
	pot, _ := l.capacityOf(a.partition)
	most := unlimited
	if parent.name != "." {
		pot = l.reserveOf(parent)
		most = pot
	}
	for r := range reserve {
		spare, implied := pot[r], int64(0)
		for _, sibling := range l.children(parent.name) {
			if theirs, named := l.askedBy(account{a.partition, sibling}); named[r] {
				spare -= theirs[r]
			} else {
				implied += theirs[r]
			}
		}
		if spare = max(spare, 0); !given[r] && implied > spare {
			reserve[r] = int64(float64(reserve[r]) * float64(spare) / float64(implied))
		}
		reserve[r] = min(reserve[r], most[r])
	}
	return reserve
}

// askedBy returns a reservation with what it leaves out filled in, and which amounts it names.
func (l ledger) askedBy(a account) (Resources, [4]bool) {
	amounts, given := l.shareOf(a).Reserve.Amounts()
	all, withGPUs := l.capacityOf(a.partition)
	part := func(r int) float64 { return float64(min(amounts[r], all[r])) / float64(max(all[r], 1)) }
	asked := amounts
	for r := range asked {
		if !given[r] && r != GPU {
			asked[r] = int64(math.Round(max(max(part(CPU), part(Memory))*float64(all[r]), part(GPU)*float64(withGPUs[r]))))
		}
	}
	return asked, given
}

// outranks reports whether some more tasks of a request fit wholly inside their leaf's reservation, before its lower priorities.
func (l ledger) outranks(r *Request, count int, tasks []Task) bool {
	line := l.lineOf(r)
	return l.reserves(line[len(line)-1:], r, count, only(tasks, func(t Task) bool { return t.Request.Priority >= r.Priority }))
}

// partOf returns the dominant part of its partition that an amount is, over an account's weight.
func (l ledger) partOf(a account, amount Resources) (part float64) {
	all, _ := l.capacityOf(a.partition)
	for r := range all {
		if all[r] > 0 {
			part = max(part, float64(amount[r])/float64(all[r]))
		}
	}
	return part / cmp.Or(l.shareOf(a).Weight, 1)
}

func (l ledger) excessOf(a account, tasks []Task) float64 {
	return l.partOf(a, a.used(tasks).plus(l.reserveOf(a), -1))
}

// reserves reports whether some more tasks of a request fit wholly inside the reservation of one of some accounts.
func (l ledger) reserves(line []account, r *Request, count int, tasks []Task) bool {
	return !r.Warm && slices.ContainsFunc(line, func(a account) bool { return !exceeds(a.used(tasks).plus(r.Needs, int64(count)), l.reserveOf(a), r) })
}

// borrows reports whether one of the tasks is beyond the reservations of all of a line. A leaf's covers its dearest first.
func (l ledger) borrows(line []account, r *Request, tasks []Task) bool {
	dearer := only(tasks, func(t Task) bool {
		return t.Request.Priority > r.Priority || t.Request.Priority == r.Priority && (r.Preemptible || !t.Request.Preemptible)
	})
	return !l.reserves(line[:len(line)-1], r, 0, tasks) && !l.reserves(line[len(line)-1:], r, 0, dearer)
}

// overLimit names the tenant whose limit one more task would pass, or "".
func (l ledger) overLimit(r *Request, others []Task) string {
	for _, a := range l.lineOf(r) {
		limit, given := l.shareOf(a).Limit.Amounts()
		for i := range limit {
			if given[i] && r.Needs[i] > 0 && needsOf(others, a.pays)[i]+r.Needs[i] > limit[i] {
				return fmt.Sprint("the limit of ", a.name)
			}
		}
	}
	return ""
}

// fits reports whether a task could start on its node beside others.
func (l ledger) fits(t Task, others []Task) bool {
	return l.unsuited(t.Request, l.nodes[t.Node]) == "" && l.crowded(t, others) == "" && l.repelled(t, others) == "" && !l.lonely(t, others) && l.overLimit(t.Request, others) == ""
}
