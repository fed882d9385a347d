package compose

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// extension is the key under which a Compose file says what only a blueprint can. Docker passes over it.
const extension = "x-hostler"

// extendable holds the keys of a workload that the extension takes. The others have Compose keys, on which the conversion builds,
// or hold paths, or text that YAML has read as a number by now.
var extendable = []string{
	"routes", "rollout", "autoscale", "metrics", "floating", "exclusive", "reschedule_after", "identity", "ticket",
	"partition", "spread", "near", "apart", "priority", "preemptible", "disk", "gpu_model", "devices", "kind", "disposable", "accelerated",
	"timeout", "retries", "parallelism", "gang", "keep", "keep_for", "schedule", "timezone", "overlap",
}

// extend amends target by the extension that the project has at a place, if it has one there.
func extend[T any](c *converter, p place, extensions types.Extensions, amend func(blueprint.Amendment, *T) error, target *T) {
	if extensions[extension] == nil {
		return
	}
	document, err := json.Marshal(extensions[extension])
	if err == nil {
		err = amend(document, target)
	}
	if faults, ok := errors.AsType[blueprint.Errors](err); ok {
		for _, fault := range faults {
			c.fail(p.at(extension), "%s", fault.Message)
		}
	} else if err != nil {
		c.fail(p.at(extension), "%v; write it as in a blueprint", err)
	}
}

// takeExtension returns a workload's extensions, unless ours has a key that it may not.
func (c *converter) takeExtension(w *workload) types.Extensions {
	extensions := take(&w.rest.Extensions)
	w.extended, _ = extensions[extension].(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(w.extended)) {
		if workloadKeys()[key] && !slices.Contains(extendable, key) {
			c.fail(w.place.at(extension, key), "this key is not taken here; say it with Compose's own keys, or go on from the blueprint that `hostler render` prints")
			extensions = nil
		} else if lost := w.replacedBy(key); lost != "" {
			c.warn(w.place.at(extension, key), "it replaces %s; say all of it here", lost)
		}
	}
	return extensions
}

// replacedBy names what a key of the extension would drop of the workload's Compose keys, without seeming to contradict them.
func (w *workload) replacedBy(key string) string {
	switch {
	case key == "rollout" && w.Rollout != (api.Rollout{}):
		return "all of deploy.update_config"
	case key == "spread" && w.Spread != nil:
		return "deploy.placement.max_replicas_per_node"
	case key == "devices" && w.Devices != nil:
		return "the CDI devices under devices"
	}
	return ""
}

// refuseIncludedExtensions names those at the top of an included file, which compose-go drops.
func (r *reader) refuseIncludedExtensions() {
	for _, d := range r.documents {
		if key, _ := entry(d.root, extension); key != nil && !slices.ContainsFunc(r.files, func(f File) bool { return f.Path == d.file }) {
			r.faults.add(d.position(key), extension+": at the top it counts only in the project's own files; move it there")
		}
	}
}
