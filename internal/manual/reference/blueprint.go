package main

import (
	"slices"
	"strings"

	"github.com/hostler/hostler/internal/blueprint"
)

var scalarNames = [...]string{
	blueprint.ScalarText: "text", blueprint.ScalarInteger: "number", blueprint.ScalarNumber: "number", blueprint.ScalarBoolean: "true or false",
	blueprint.ScalarSize: "size", blueprint.ScalarDuration: "duration",
}

// topics holds, by object, the page that explains it.
var topics = map[string]string{
	"Assertion": "assertions.md", "Autoscale": "rollouts.md", "Batch": "jobs.md", "Blueprint": "blueprints.md", "Build": "vms.md#built-images",
	"Confinement": "containers.md", "DeviceRequest": "scheduling.md#devices", "Dockerfile": "images.md#builds", "Health": "blueprints.md#readiness",
	"Job": "jobs.md", "Machine": "vms.md", "MachineGroup": "machines.md", "Metrics": "metrics.md#scraping-your-services", "Mount": "volumes.md",
	"NetworkSpec": "network.md#networks", "Placement": "scheduling.md#where-it-goes", "Pool": "pools.md", "Publish": "network.md#published-ports",
	"RebootSpec": "upkeep.md#reboot-windows", "Recurrence": "jobs.md", "Rollout": "rollouts.md", "Route": "ingress.md", "Rule": "network.md#rules",
	"SecretSource": "secrets.md#a-blueprints-own", "Stock": "pools.md", "Tenancy": "scheduling.md#tenants", "VolumeSpec": "volumes.md", "WorkloadIdentity": "identity.md",
}

// A keyWriter gives a section to each object that it meets, in that order.
type keyWriter struct{ queue []*blueprint.Object }

func blueprintPage() string {
	p := newPage("Blueprint reference", "These are all the keys of a [blueprint](../blueprints.md), and of a "+link("file of tenants", "Tenancy")+". "+
		"A single value may stand for a list of one, and a key that begins with `x-` is ignored at the top and in a workload.\n\n"+
		"A duration needs a unit: `500ms`, `30s`, `5m`. In a size, `Ki`, `Mi`, `Gi` and Docker's lower-case `k`, `m`, `g` are powers of 1024; `K`, `M`, `G`, `MB` and `GB` are powers of 1000.")
	ofBlueprint, ofTenants := blueprint.Objects()
	for _, top := range []*blueprint.Object{ofBlueprint, ofTenants} {
		w := keyWriter{queue: []*blueprint.Object{top}}
		for i := 0; i < len(w.queue); i++ {
			w.section(p, w.queue[i])
		}
	}
	return p.String()
}

func (w *keyWriter) section(p *page, o *blueprint.Object) {
	p.paragraph("## %s", o.Name)
	var notes, names []string
	for _, base := range o.Bases {
		names = append(names, w.link(base))
	}
	if names != nil {
		notes = append(notes, "It also has the keys of "+strings.Join(names, ", ")+".")
	}
	if topic := topics[o.Name]; topic != "" {
		notes = append(notes, "[The manual](../"+topic+") says more.")
	}
	if notes != nil {
		p.paragraph("%s", strings.Join(notes, " "))
	}
	var rows [][]string
	for _, key := range o.Keys {
		rows = append(rows, []string{code(key.Name), w.spell(key.Form), prose(key.Meaning)})
	}
	p.table([]string{"key", "value", "meaning"}, rows)
}

func (w *keyWriter) spell(f blueprint.Form) string {
	switch {
	case f.Items != nil:
		return "list of " + w.spell(*f.Items)
	case f.Listable:
		return "mapping to " + w.spell(*f.Values) + ", or a list of them, each with a `name`"
	case f.Values != nil:
		return "mapping to " + w.spell(*f.Values)
	}
	var ways []string
	if f.Scalars != nil {
		ways = append(ways, scalarNames[f.Scalars[0]])
	}
	if f.Words != nil {
		ways = append(ways, code(strings.Join(f.Words, "`, `")))
	}
	if f.Object != nil {
		ways = append(ways, w.link(f.Object))
	}
	return strings.Join(ways, " or ")
}

// link leads to the object's section, and sees that there will be one.
func (w *keyWriter) link(o *blueprint.Object) string {
	if !slices.ContainsFunc(w.queue, func(queued *blueprint.Object) bool { return queued.Name == o.Name }) {
		w.queue = append(w.queue, o)
	}
	return link(o.Name, o.Name)
}
