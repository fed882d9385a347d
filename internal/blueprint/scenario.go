package blueprint

import (
	"io"
	"maps"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

// ReadScenario reads a scenario, checks it, and lays it over base, which may be empty. Errors call it name.
func ReadScenario(r io.Reader, name string, base api.Scenario) (api.Scenario, error) {
	return decode(r, name, ".", func(root *value) (api.Scenario, []api.FieldError) {
		scenario := root.scenario()
		return base.With(scenario), scenario.ValidateOver(base)
	})
}

func (v *value) scenario() (s api.Scenario) {
	if v.has("services") || v.has("jobs") {
		v.fail(`this is a blueprint; a scenario has "nodes" and "work", and ` + "`hostler plan` says whether a blueprint fits")
		return s
	}
	v.object(`a scenario, with "nodes" and "work"`, joined(tenancyKeys(&s.Tenancy), keys{
		"nodes": func(v *value) { s.Nodes = listOf(v, (*value).scenarioNode) },
		"work":  func(v *value) { s.Work = listOf(v, (*value).work) },
		"fail":  func(v *value) { s.Fail = listOf(v, (*value).outage) },
		"until": func(v *value) { s.Until = new(v.duration()) },
	}))
	return s
}

func (v *value) scenarioNode() (n api.ScenarioNode) {
	v.object("a node, like {name: n, count: 3, cpu: 8, memory: 32Gi}", keys{
		"name":      func(v *value) { n.Name = v.text() },
		"count":     func(v *value) { n.Count = new(v.integer()) },
		"cpu":       func(v *value) { n.CPU = v.cores() },
		"memory":    func(v *value) { n.Memory = v.size() },
		"disk":      func(v *value) { n.Disk = v.size() },
		"gpu":       func(v *value) { n.GPU = v.integer() },
		"gpu_model": func(v *value) { n.GPUModel = v.text() },
		"devices":   func(v *value) { n.Devices = listOf(v, (*value).nodeDevice) },
		"labels":    func(v *value) { n.Labels = v.labels() },
		"partition": func(v *value) { n.Partition = v.text() },
		"arch":      func(v *value) { n.Arch = v.text() },
		"state":     func(v *value) { n.State = api.NodeState(v.text()) },
		"reboot_at": func(v *value) { n.RebootAt = positive(v, v.duration()) },
		"overcommit": func(v *value) {
			v.object("ratios, like {cpu: 2}", keys{
				"cpu":    func(v *value) { n.Overcommit.CPU = positive(v, v.number()) },
				"memory": func(v *value) { n.Overcommit.Memory = positive(v, v.number()) },
			})
		},
	})
	return n
}

func (v *value) labels() map[string]string {
	return mapOf(v, "a mapping of labels, like {rack: r1}", (*value).text)
}

func (v *value) nodeDevice() (d api.Device) {
	v.object("a device, like {name: fpga0, kind: example.com/fpga}", keys{
		"name":  func(v *value) { d.Name = v.text() },
		"kind":  func(v *value) { d.Kind = v.text() },
		"model": func(v *value) { d.Model = v.text() },
	})
	return d
}

func (v *value) work() (w api.ScenarioWork) {
	ignore := func(*value) {} // so that a job can be pasted from a blueprint
	v.object("work, like {name: x, count: 12, cpu: 1, memory: 1Gi}", joined(needKeys(&w.Template), placementKeys(&w.Placement), keys{
		"image": ignore, "command": ignore,
		"name":          func(v *value) { w.Name = v.text() },
		"tenant":        func(v *value) { w.Tenant = v.text() },
		"count":         func(v *value) { w.Count = new(v.count()) },
		"parallelism":   func(v *value) { w.Parallelism = positive(v, v.integer()) },
		"gang":          func(v *value) { w.Gang = v.boolean() },
		"timeout":       func(v *value) { w.Timeout = positive(v, v.duration()) },
		"service":       func(v *value) { w.Service = v.boolean() },
		"warm":          func(v *value) { w.Warm = v.boolean() },
		"host_ports":    func(v *value) { w.HostPorts = listOf(v, (*value).publish) },
		"architectures": func(v *value) { w.Architectures = v.texts() },
		"at":            func(v *value) { w.At = v.duration() },
		"duration":      func(v *value) { w.Duration = positive(v, v.duration()) },
		"placed":        func(v *value) { w.Placed = listOf(v, (*value).placed) },
		"renew": func(v *value) {
			w.Renew = &api.Renewal{}
			v.object("a renewal, like {at: 5h, for: 6h}", keys{
				"at":  func(v *value) { w.Renew.At = v.duration() },
				"for": func(v *value) { w.Renew.For = v.duration() },
			})
		},
	}))
	return w
}

func (v *value) placed() (p api.Placed) {
	if v.node.Kind == yaml.ScalarNode {
		return api.Placed{Node: v.text()}
	}
	v.object("a node, or a place like {node: n1, age: 2h}", keys{
		"node":    func(v *value) { p.Node = v.text() },
		"age":     func(v *value) { p.Age = v.duration() },
		"devices": func(v *value) { p.Devices = listOf(v, (*value).grant) },
	})
	return p
}

func (v *value) grant() (g api.Grant) {
	v.object("a part of a device, like {name: gpu=0, milli: 500}", keys{
		"name":  func(v *value) { g.Name = v.text() },
		"milli": func(v *value) { g.Milli = int64(v.integer()) },
	})
	return g
}

// outage reads a node's name, or labels with an optional "at" among them. Under "labels" they may have any name.
func (v *value) outage() api.Outage {
	if v.node.Kind == yaml.ScalarNode {
		return api.Outage{Labels: map[string]string{api.LabelNode: v.text()}}
	}
	o := api.Outage{Labels: map[string]string{}}
	for _, entry := range v.entries("a node, or labels like {rack: r1, at: 1h}") {
		switch entry.name {
		case "at":
			o.At = entry.duration()
		case "labels":
			maps.Copy(o.Labels, entry.labels())
		default:
			o.Labels[entry.name] = entry.text()
		}
	}
	return o
}
