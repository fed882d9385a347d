package schedule

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

// A class is the tasks of one request. What rules one of them out rules out all, so the queue is searched by class.
type class struct {
	*Request
	partition *partition
	tenant    *tenant
	workload  *workload
	// serial orders classes that are alike in all else.
	serial uint64
	tasks  int
	queue  queue
	// seated holds those that run or are promised.
	seated map[*task]bool

	// suits holds the filters that depend on the node alone, and selector is equal for classes that have the same.
	suits    []filter
	selector string
	// needs holds the filters that depend on what else runs. Wishes are dropped, last first, if no node meets them.
	needs, wishes []filter
	// drawn says that it can fit better after another task has been placed.
	drawn bool

	// listed says that its tenant's waiting has it, and stuck that it has been reported as having no room.
	listed, stuck bool
	// failedIn is the last round that could not serve it, and fullAt the cluster's opened when it last found no room.
	failedIn, fullAt uint64
	fullIfEntitled   int
	// searchedAt is the cluster's version when it last found no victims, and restUntil puts off the next search.
	searchedAt uint64
	restUntil  time.Time
	// passedOver says that the cluster's list of that name has it.
	passedOver bool
	savedOn    []*node
	savedAt    time.Time
	never      verdict
	misfit     verdict
}

// A verdict is a text that holds as long as a counter stands still.
type verdict struct {
	at   uint64
	text string
}

func (v *verdict) of(counter uint64, work func() string) string {
	if v.at != counter {
		v.at, v.text = counter, work()
	}
	return v.text
}

func (c *Cluster) acquire(request *Request) *class {
	cl := c.classes[request]
	if cl == nil {
		c.serials++
		p := c.partition(request.Partition)
		cl = &class{Request: request, partition: p, tenant: p.leaf(request.Tenant), workload: c.workload(request.Workload, 1), serial: c.serials, seated: map[*task]bool{}}
		c.compile(cl)
		c.relate(cl, 1)
		c.classes[request] = cl
	}
	cl.tasks++
	cl.partition.mix.add(request, 1)
	return cl
}

func (c *Cluster) release(cl *class) {
	cl.partition.mix.add(cl.Request, -1)
	if len(cl.queue) == 0 {
		c.dropSavings(cl)
	}
	if cl.tasks--; cl.tasks == 0 {
		c.relate(cl, -1)
		for _, neighbour := range slices.Concat(cl.Near, cl.Apart) {
			c.workload(neighbour.Workload, -1)
		}
		c.workload(cl.Workload, -1)
		delete(c.classes, cl.Request)
		if cl.passedOver {
			c.passedOver = slices.DeleteFunc(c.passedOver, func(other *class) bool { return other == cl })
		}
	}
}

// relate tells a class's neighbours of it, for being apart binds both sides.
func (c *Cluster) relate(cl *class, sign int) {
	enter := func(ties *[]tie, neighbour api.Neighbour) {
		own := tie{cl.workload, neighbour.By}
		switch {
		case neighbour.Preferred:
		case sign > 0:
			*ties = append(*ties, own)
		default:
			at := slices.Index(*ties, own)
			*ties = slices.Delete(*ties, at, at+1)
			c.open(nil, nil)
		}
	}
	for _, neighbour := range cl.Apart {
		enter(&c.workloads[neighbour.Workload].shunnedBy, neighbour)
	}
	for _, neighbour := range cl.Near {
		enter(&c.workloads[neighbour.Workload].soughtBy, neighbour)
	}
}

func (cl *class) seatedInOrder() []*task {
	return slices.SortedFunc(maps.Keys(cl.seated), inQueueOrder)
}

// batch returns how many of its pending tasks are served at a time, which is 0 for a gang that is not all there yet.
func (cl *class) batch() int {
	switch {
	case cl.Gang == 0:
		return min(len(cl.queue), 1)
	case len(cl.queue)+len(cl.seated) < cl.Gang:
		return 0
	}
	return len(cl.queue)
}

// demand returns what serving it once would take.
func (cl *class) demand() Resources { return Resources{}.plus(cl.Needs, int64(max(cl.batch(), 1))) }

// A workload is where the tasks of one name are, whatever their requests.
type workload struct {
	name  string
	users int
	total int
	on    map[*node]int
	// tallies holds a count for each value of the labels that somebody has asked about.
	tallies []tally
	// shunnedBy and soughtBy hold the workloads that must be apart from it, or near it.
	shunnedBy, soughtBy []tie
}

func (w *workload) spell() string { return strings.TrimPrefix(w.name, api.DefaultTenant+":") }

type tally struct {
	label  string
	counts map[string]int
}

// A tie is a workload, and the label by which nearness to it is judged.
type tie struct {
	workload *workload
	label    string
}

// workload returns the one of a name, and counts those who hold on to it.
func (c *Cluster) workload(name string, users int) *workload {
	w := c.workloads[name]
	if w == nil {
		w = &workload{name: name, on: map[*node]int{}}
		c.workloads[name] = w
	}
	if w.users += users; w.users == 0 {
		delete(c.workloads, name)
	}
	return w
}

func (w *workload) count(n *node, sign int) {
	w.total += sign
	adjust(w.on, n, sign)
	for _, t := range w.tallies {
		adjust(t.counts, n.label(t.label), sign)
	}
}

func adjust[K comparable](counts map[K]int, key K, by int) {
	if count := counts[key] + by; count == 0 {
		delete(counts, key)
	} else {
		counts[key] = count
	}
}

func (w *workload) tally(label string) map[string]int {
	for _, t := range w.tallies {
		if t.label == label {
			return t.counts
		}
	}
	counts := map[string]int{}
	for n, count := range w.on {
		counts[n.label(label)] += count
	}
	w.tallies = append(w.tallies, tally{label, counts})
	return counts
}

// beside counts the workload's tasks on the nodes that share a label's value with n.
func (t tie) beside(n *node) int {
	if t.label == api.LabelNode {
		return t.workload.on[n]
	}
	return t.workload.tally(t.label)[n.Labels[t.label]]
}
