package blueprint

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

// needKeys reads what an instance asks of its node.
func needKeys(t *api.Template) keys {
	return keys{
		"cpu":       func(v *value) { t.CPU = positive(v, v.cores()) },
		"memory":    func(v *value) { t.Memory = positive(v, v.size()) },
		"disk":      func(v *value) { t.Disk = v.size() },
		"gpu":       func(v *value) { t.GPU = v.number() },
		"gpu_model": func(v *value) { t.GPUModel = v.texts() },
		"devices":   func(v *value) { t.Devices = listOf(v, (*value).device) },
		"partition": func(v *value) { t.Partition = v.text() },
		"on":        func(v *value) { t.On = v.selector() },
	}
}

func (v *value) selector() map[string]string {
	return mapOf(v, "a mapping of node labels, like {disk: ssd}", func(v *value) string {
		if isNull(v.node) {
			return ""
		}
		return strings.Join(v.texts(), "|")
	})
}

func placementKeys(p *api.Placement) keys {
	return keys{
		"priority":    func(v *value) { p.Priority = new(v.integer()) },
		"preemptible": func(v *value) { p.Preemptible = new(v.boolean()) },
		"spread": func(v *value) {
			p.Spread = mapOf(v, "a limit for each node label, like {node: 1, rack: 2}", (*value).integer)
		},
		"near":  func(v *value) { p.Near = listOf(v, (*value).neighbour) },
		"apart": func(v *value) { p.Apart = listOf(v, (*value).neighbour) },
	}
}

func mapOf[T any](v *value, want string, read func(*value) T) map[string]T {
	values := map[string]T{}
	for _, entry := range v.entries(want) {
		values[entry.name] = read(entry)
	}
	return values
}

func (v *value) cores() float64 { return parsed(v, "a number of cores", api.ParseCPU) }

func (v *value) number() float64 { return parsed(v, "a number", api.ParseNumber) }

func (v *value) device() (d api.DeviceRequest) {
	if v.node.Kind == yaml.ScalarNode {
		return api.DeviceRequest{Kind: v.text()}
	}
	v.object("a CDI kind, or a request like {kind: example.com/fpga, count: 2}", keys{
		"kind":  func(v *value) { d.Kind = v.text() },
		"count": func(v *value) { d.Count = positive(v, v.number()) },
		"model": func(v *value) { d.Model = v.texts() },
	})
	return d
}

func (v *value) neighbour() (n api.Neighbour) {
	if v.node.Kind == yaml.ScalarNode {
		return api.Neighbour{Workload: v.text()}
	}
	v.object("a workload, or a rule like {workload: db, by: rack, preferred: true}", keys{
		"workload":  func(v *value) { n.Workload = v.text() },
		"by":        func(v *value) { n.By = v.text() },
		"preferred": func(v *value) { n.Preferred = v.boolean() },
	})
	return n
}

func (v *value) tenancy() (t api.Tenancy) {
	v.object(`"tenants" and "partitions"`, tenancyKeys(&t))
	return t
}

func tenancyKeys(t *api.Tenancy) keys {
	return keys{
		"tenants": func(v *value) {
			t.Tenants = named(v, "tenants", func(t *api.TenantSpec) keys {
				return joined(shareKeys(&t.Share), keys{"partitions": func(v *value) { t.Partitions = named(v, "shares", shareKeys) }})
			})
		},
		"partitions": func(v *value) { t.Partitions = named(v, "partitions", partitionKeys) },
	}
}

func partitionKeys(p *api.PartitionSpec) keys {
	return keys{"reboot": func(v *value) {
		r := &api.RebootSpec{}
		p.Reboot = r
		v.object(`settings like {windows: ["0 3 * * sun"]}`, keys{
			"windows":  func(v *value) { r.Windows = v.texts() },
			"length":   func(v *value) { r.Length = positive(v, v.duration()) },
			"timezone": func(v *value) { r.Timezone = v.text() },
			"command":  func(v *value) { r.Command = v.arguments() },
			"at_once":  func(v *value) { r.AtOnce = positive(v, v.integer()) },
		})
	}}
}

// named reads a mapping from names to objects, or a list of names or of objects that each have one.
func named[T any](v *value, plural string, keysOf func(*T) keys) map[string]T {
	const want = "a mapping"
	if v.node.Kind != yaml.SequenceNode {
		return mapOf(v, "a mapping from names to "+plural, func(v *value) (object T) {
			v.object(want, keysOf(&object))
			return object
		})
	}
	objects, byName := map[string]T{}, map[string]*value{}
	for _, item := range v.items() {
		var name string
		var object T
		if item.node.Kind == yaml.ScalarNode {
			name = item.text()
		} else {
			item.object(want, joined(keysOf(&object), keys{"name": func(v *value) { name = v.text() }}))
		}
		if first := byName[name]; first != nil {
			item.failOn(item.node, "%.80q was first given on line %d; remove one", name, first.node.Line)
		}
		objects[name], byName[name] = object, item
	}
	v.children = byName // validation finds them by name
	return objects
}

func shareKeys(s *api.Share) keys {
	return keys{
		"reserve": func(v *value) { s.Reserve = v.quota() },
		"limit":   func(v *value) { s.Limit = v.quota() },
		"weight":  func(v *value) { s.Weight = positive(v, v.number()) },
		"rank":    func(v *value) { s.Rank = new(v.integer()) },
	}
}

func (v *value) quota() (q api.Quota) {
	v.object("amounts, like {cpu: 4, memory: 16Gi}", keys{
		"cpu":    func(v *value) { q.CPU = new(v.cores()) },
		"memory": func(v *value) { q.Memory = new(v.size()) },
		"disk":   func(v *value) { q.Disk = new(v.size()) },
		"gpu":    func(v *value) { q.GPU = new(v.number()) },
	})
	return q
}
