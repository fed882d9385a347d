package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Limits on a scenario.
const (
	MaxScenarioNodes     = 100_000
	MaxScenarioInstances = 1_000_000
	MaxNodeCPU           = 1_000_000
	MaxNodeGPUs          = maxDevices
	// MaxScenarioDevices and MaxScenarioBytes bound the sums over all nodes, which must fit in memory and in an int64.
	MaxScenarioDevices = 2_000_000
	MaxScenarioBytes   = 1 << 61
)

// A Scenario is a cluster, real or not, and what happens to it. Its times count from its start.
type Scenario struct {
	Nodes []ScenarioNode `json:"nodes,omitempty"`
	Tenancy
	Work  []ScenarioWork `json:"work,omitempty" doc:"In order of arrival, where the times are equal."`
	Fail  []Outage       `json:"fail,omitempty"`
	Until *Duration      `json:"until,omitempty" doc:"When to stop. Default: when nothing more happens."`
}

// A ScenarioNode is one node, or several alike.
type ScenarioNode struct {
	Name       string            `json:"name"`
	Count      *int              `json:"count,omitempty" doc:"Default: 1. Of several, each has its number after the name."`
	CPU        float64           `json:"cpu"`
	Memory     Size              `json:"memory"`
	Disk       Size              `json:"disk,omitempty"`
	GPU        int               `json:"gpu,omitempty" doc:"GPUs beside those in devices."`
	GPUModel   string            `json:"gpu_model,omitempty"`
	Devices    []Device          `json:"devices,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Partition  string            `json:"partition,omitempty"`
	Arch       string            `json:"arch,omitempty" doc:"Default: amd64."`
	Overcommit Overcommit        `json:"overcommit,omitzero"`
	State      NodeState         `json:"state,omitempty" enum:"up,suspect,down,frozen,draining"`
	RebootAt   Duration          `json:"reboot_at,omitempty"`
}

// ScenarioWork is some instances that are alike. Entries with one name and tenant are one workload.
type ScenarioWork struct {
	Name   string `json:"name"`
	Tenant string `json:"tenant,omitempty"`
	// Template holds only what bears on scheduling.
	Template
	Placement
	Count         *Count    `json:"count,omitempty" doc:"With those that are placed. Default: 1."`
	Parallelism   int       `json:"parallelism,omitempty"`
	Gang          bool      `json:"gang,omitempty"`
	Service       bool      `json:"service,omitempty" doc:"It spreads and is not preemptible, where a job packs and is."`
	Warm          bool      `json:"warm,omitempty" doc:"Idle warm instances."`
	HostPorts     []Publish `json:"host_ports,omitempty"`
	Architectures []string  `json:"architectures,omitempty" doc:"Those of its image. Default: any."`
	At            Duration  `json:"at,omitempty"`
	Duration      Duration  `json:"duration,omitempty" doc:"How long each instance runs. Default: for ever."`
	Renew         *Renewal  `json:"renew,omitempty"`
	Placed        []Placed  `json:"placed,omitempty" doc:"The instances that run at the start."`
}

// A Renewal asks, at some time, that the running instances may stay for longer.
type Renewal struct {
	At  Duration `json:"at"`
	For Duration `json:"for"`
}

// Placed is where an instance runs when a scenario starts.
type Placed struct {
	Node    string   `json:"node"`
	Devices []Grant  `json:"devices,omitempty"`
	Age     Duration `json:"age,omitempty" doc:"How long it has run."`
}

// An Outage takes down, for good, the nodes that have all of some labels.
type Outage struct {
	Labels map[string]string `json:"labels" doc:"The label node holds a node's name."`
	At     Duration          `json:"at,omitempty"`
}

// Hits reports whether the outage takes a node down.
func (o Outage) Hits(n ScenarioNode) bool {
	for key, value := range o.Labels {
		if n.Label(key) != value {
			return false
		}
	}
	return true
}

// Label returns the value of one of the node's labels, or of those that every node has.
func (n ScenarioNode) Label(key string) string {
	switch key {
	case LabelNode:
		return n.Name
	case LabelArchitecture:
		return cmp.Or(n.Arch, "amd64")
	}
	return n.Labels[key]
}

// AllDevices returns the node's devices with its GPUs, which are named gpu=0 and so on.
func (n ScenarioNode) AllDevices() []Device {
	devices := slices.Clone(n.Devices)
	for i := range n.GPU {
		devices = append(devices, Device{Name: KindGPU + "=" + strconv.Itoa(i), Kind: KindGPU, Model: n.GPUModel})
	}
	return devices
}

func (n ScenarioNode) count() int { return *cmp.Or(n.Count, new(1)) }

func (n ScenarioNode) each() []ScenarioNode {
	nodes := make([]ScenarioNode, n.count())
	for i := range nodes {
		if nodes[i], nodes[i].Count = n, nil; len(nodes) > 1 {
			nodes[i].Name += "-" + strconv.Itoa(i)
		}
	}
	return nodes
}

// EachNode returns the nodes one by one, each with its own name.
func (s Scenario) EachNode() (nodes []ScenarioNode) {
	for _, n := range s.Nodes {
		nodes = append(nodes, n.each()...)
	}
	return nodes
}

// WithDefaults returns the entry with its defaults filled in.
func (w ScenarioWork) WithDefaults() ScenarioWork {
	t := w.Template.WithDefaults()
	w.Template, w.Placement = t.Needs(), w.Placement.WithDefaults(!w.Service)
	w.Tenant, w.Count = cmp.Or(w.Tenant, DefaultTenant), cmp.Or(w.Count, new(Count(1)))
	w.HostPorts = Service{Publish: w.HostPorts}.withDefaults().Publish
	return w
}

// Needs returns the part of a template that bears on scheduling.
func (t Template) Needs() Template {
	return Template{CPU: t.CPU, Memory: t.Memory, Disk: t.Disk, GPU: t.GPU, GPUModel: t.GPUModel, Devices: t.Devices, Partition: t.Partition, On: t.On, Timeout: t.Timeout}
}

// With returns the scenario with another laid over it.
func (s Scenario) With(over Scenario) Scenario {
	return Scenario{
		Nodes: slices.Concat(s.Nodes, over.Nodes), Tenancy: s.Merged(over.Tenancy), Work: slices.Concat(s.Work, over.Work),
		Fail: slices.Concat(s.Fail, over.Fail), Until: cmp.Or(over.Until, s.Until),
	}
}

// ValidateOver returns the faults of a scenario that is to be laid over a sound one, which may be empty.
func (s Scenario) ValidateOver(base Scenario) []FieldError {
	whole := base.With(s)
	errs := whole.ValidateWhole()
	root := field{errs: &errs}
	root.at("until").moment(*cmp.Or(s.Until, new(Duration(0))))
	if len(whole.Nodes) == 0 {
		root.at("nodes").fail("the scenario has no nodes; add some, like nodes: [{name: n, count: 3, cpu: 8, memory: 32Gi}], or use --from-cluster")
	}
	nodes := s.validateNodes(root.at("nodes"), base, whole.Tenancy)
	s.validateWork(root.at("work"), whole, nodes)
	for i, outage := range s.Fail {
		place := root.at("fail").item(i)
		place.at("at").moment(outage.At)
		if len(outage.Labels) == 0 {
			place.fail("name a node, or labels like {rack: r1}")
		} else if len(nodes) > 0 {
			outage.validate(place, nodes)
		}
	}
	return errs
}

func (f field) moment(d Duration) {
	if d < 0 || d.Std() > maxGrace {
		f.fail("%s is out of range; use up to 87600h", d)
	}
}

func (f field) partition(name string, tenancy Tenancy) {
	if name != "" && !tenancy.HasPartition(name) {
		f.given(field{}.at("partitions")).fail(`no partition %.80q is declared under "partitions"; %s`, name, Suggest(name, tenancy.PartitionNames()))
	}
}

// validateNodes returns all nodes by name, or nil if a fault leaves it unknown which there are.
func (s Scenario) validateNodes(f field, base Scenario, tenancy Tenancy) map[string]ScenarioNode {
	nodes, known := map[string]ScenarioNode{}, true
	for _, n := range base.EachNode() {
		nodes[n.Name] = n
	}
	var count, devices int
	var bytes float64
	for i, entry := range s.Nodes {
		place := f.item(i)
		if place.at("partition").partition(entry.Partition, tenancy); !entry.validate(place) {
			known = false
			continue
		}
		count, devices = count+entry.count(), devices+entry.count()*(entry.GPU+len(entry.Devices))
		bytes += float64(entry.count()) * max(float64(entry.Memory)*max(entry.Overcommit.Memory, 1), float64(entry.Disk))
		if count > MaxScenarioNodes || devices > MaxScenarioDevices || bytes > MaxScenarioBytes {
			place.at("count").fail("with these, the nodes are over the limit of %d, with %d devices and %s of memory or disk; use fewer or smaller ones",
				MaxScenarioNodes, MaxScenarioDevices, Size(MaxScenarioBytes))
			return nil
		}
		for _, n := range entry.each() {
			if _, taken := nodes[n.Name]; taken {
				place.at("name").fail("there is a node named %s already; choose another name", n.Name)
				break
			}
			nodes[n.Name] = n
		}
	}
	if !known {
		return nil
	}
	return nodes
}

func (n ScenarioNode) validate(f field) (sound bool) {
	before := len(*f.errs)
	f.at("name").check(CheckLabel(n.Name))
	if n.count() < 0 || n.count() > MaxScenarioNodes {
		f.at("count").fail("%d is out of range; use 0 to %d", n.count(), MaxScenarioNodes)
	}
	if !(n.CPU >= 0.001 && n.CPU <= MaxNodeCPU) {
		f.at("cpu").fail("a node has 0.001 to %d cores; write it like cpu: 8", MaxNodeCPU)
	}
	if n.Memory < MiB {
		f.at("memory").fail("a node has at least 1Mi of memory; write it like memory: 32Gi")
	}
	switch {
	case n.GPU < 0 || n.GPU > MaxNodeGPUs:
		f.at("gpu").fail("%d is out of range; use 0 to %d", n.GPU, MaxNodeGPUs)
	case n.GPU == 0 && n.GPUModel != "":
		f.at("gpu_model").given(f.at("gpu")).fail(`a model goes with "gpu"; add gpu: 1`)
	default:
		names := map[string]bool{}
		for _, device := range n.AllDevices() {
			if device.Name == "" || device.Kind == "" || names[device.Name] {
				f.at("devices").fail("each device needs a kind and a name of its own, like {name: fpga0, kind: example.com/fpga}")
			}
			names[device.Name] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		f.at("labels", key).check(CheckNodeLabel(key, n.Labels[key]))
	}
	for r, ratio := range []float64{n.Overcommit.CPU, n.Overcommit.Memory} {
		if ratio != 0 && !(ratio >= 0.1 && ratio <= 100) {
			f.at("overcommit", ResourceNames[r]).fail("%v is out of range; use 0.1 to 100", ratio)
		}
	}
	oneOf(f.at("state"), cmp.Or(n.State, NodeUp), string(NodeUp), string(NodeSuspect), string(NodeDown), string(NodeFrozen), string(NodeDraining))
	f.at("reboot_at").moment(n.RebootAt)
	return len(*f.errs) == before && !f.full()
}

func (s Scenario) validateWork(f field, whole Scenario, nodes map[string]ScenarioNode) {
	names := map[string][]string{}
	for _, w := range whole.Work {
		tenant := cmp.Or(w.Tenant, DefaultTenant)
		names[tenant] = append(names[tenant], w.Name)
	}
	for _, list := range names {
		slices.Sort(list)
	}
	type arrival struct {
		tenant, name string
		at           Duration
	}
	seen, instances := map[arrival]bool{}, 0
	for i, w := range s.Work {
		if f.full() {
			return
		}
		w, place := w.WithDefaults(), f.item(i)
		if !whole.HasTenant(w.Tenant) {
			place.at("tenant").given(field{}.at("tenants")).fail(`no tenant %.80q is declared under "tenants"; %s`, w.Tenant, Suggest(w.Tenant, whole.TenantNames()))
		}
		place.at("partition").partition(w.Partition, whole.Tenancy)
		w.validate(place, names[w.Tenant])
		w.validatePlaced(place.at("placed"), nodes)
		// A cluster in the middle of a rollout has an entry for the old instances too.
		if key := (arrival{w.Tenant, w.Name, w.At}); seen[key] {
			place.at("name").fail(`%.80q is given twice; choose another name, or add to it at another time with "at"`, w.Name)
		} else {
			seen[key] = len(w.Placed) == 0
		}
		if *w.Count == PerNode {
			instances += len(nodes)
		} else if *w.Count > 0 && *w.Count <= MaxCount {
			instances += int(*w.Count)
		}
		if instances > MaxScenarioInstances {
			place.at("count").fail("with these, the work is over the limit of %d instances; use fewer", MaxScenarioInstances)
			return
		}
	}
}

// validate is given the names of the tenant's work in order.
func (w ScenarioWork) validate(f field, names []string) {
	for _, part := range strings.SplitN(w.Name, "/", 2) {
		f.at("name").check(CheckLabel(part))
	}
	job := Job{Template: w.Template, Batch: Batch{Parallelism: w.Parallelism, Gang: w.Gang}, Count: new(int(*w.Count))}
	if job.Image = "none"; *w.Count == PerNode {
		if job.Count = nil; w.Gang || w.Parallelism > 0 {
			f.at("count").fail(`per-node goes with neither "gang" nor "parallelism"; give a number`)
		}
	} else if *w.Count < 0 || *w.Count > MaxCount {
		f.at("count").fail("%d is out of range; use 0 to %d", *w.Count, MaxCount)
	}
	job = job.WithDefaults()
	job.Template.validate(f)
	job.Workload().validateJob(f)
	w.Placement.validate(f, "", w.Name, names)
	for i, port := range w.HostPorts {
		port.validate(f.at("host_ports").item(i))
	}
	f.at("at").moment(w.At)
	f.at("duration").moment(w.Duration)
	if w.Renew == nil {
		return
	}
	f.at("renew", "for").moment(w.Renew.For)
	switch f.at("renew", "at").moment(w.Renew.At); {
	case w.Duration == 0:
		f.at("renew").given(f.at("duration")).fail(`what runs for ever needs no renewal; add a "duration"`)
	case w.Renew.For == 0 || w.Renew.At <= w.At:
		f.at("renew").given(f.at("renew", "at"), f.at("renew", "for")).fail("give a time after its arrival, and a length, like {at: 5h, for: 6h}")
	}
}

func (w ScenarioWork) validatePlaced(f field, nodes map[string]ScenarioNode) {
	if len(w.Placed) > 0 && (w.At != 0 || *w.Count != PerNode && len(w.Placed) > int(*w.Count)) {
		f.fail(`these run from the start, and are part of the count; remove "at", or raise "count"`)
	}
	var needed int64
	for _, request := range w.DeviceRequests() {
		needed += MilliCPU(request.Count)
	}
	for i, placed := range w.Placed {
		f.item(i).at("age").moment(placed.Age)
		if nodes == nil || f.full() {
			return
		}
		node, exists := nodes[placed.Node]
		if !exists {
			f.item(i).at("node").fail("no node is named %.80q; %s", placed.Node, Suggest(placed.Node, slices.Sorted(maps.Keys(nodes))))
			continue
		}
		granted, devices := int64(0), node.AllDevices()
		for _, grant := range placed.Devices {
			if granted += grant.Milli; grant.Milli < 1 || grant.Milli > 1000 || !slices.ContainsFunc(devices, func(d Device) bool { return d.Name == grant.Name }) {
				f.item(i).at("devices").fail("%s has no %d thousandths of a device %.80q; name 1 to 1000 of one of its own, like {name: gpu=0, milli: 500}", node.Name, grant.Milli, grant.Name)
			}
		}
		if granted != needed {
			f.item(i).at("devices").fail("it asks for %d thousandths of devices and has %d; list them like [{name: gpu=0, milli: 500}]", needed, granted)
		}
	}
}

func (o Outage) validate(f field, nodes map[string]ScenarioNode) {
	for _, n := range nodes {
		if o.Hits(n) {
			return
		}
	}
	var pairs []string
	advice := "name fewer labels"
	for _, key := range slices.Sorted(maps.Keys(o.Labels)) {
		values := map[string]bool{}
		for _, n := range nodes {
			values[n.Label(key)] = true
		}
		if delete(values, ""); len(values) == 0 {
			advice = fmt.Sprintf("use a label that the nodes have, in place of %.80q", key)
		} else if !values[o.Labels[key]] {
			advice = Suggest(o.Labels[key], slices.Sorted(maps.Keys(values)))
		}
		pairs = append(pairs, key+"="+o.Labels[key])
	}
	f.fail("no node has %.200s; %s", strings.Join(pairs, ","), advice)
}
