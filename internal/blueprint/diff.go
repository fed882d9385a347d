package blueprint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
)

// A Version is a blueprint with its defaults filled in and its images resolved.
// The zero Version is a blueprint that does not exist.
type Version struct {
	Spec api.Blueprint
	// Digests holds the image of each service that has one.
	Digests map[string]string
}

// Diff lists what changes from old to next. It is empty if they mean the same.
func Diff(old, next Version) []api.Change {
	changes := []api.Change{}
	were, are := old.Spec.Workloads(), next.Spec.Workloads()
	for _, name := range unionOfKeys(were, are) {
		before, existed := were[name]
		after, exists := are[name]
		change := api.Change{Workload: name}
		switch {
		case !existed:
			change.Action, change.Details = api.ActionCreate, []string{sizeOf(after)}
		case !exists:
			change.Action, change.Details = api.ActionDelete, []string{sizeOf(before)}
		default:
			if before.Stock != nil && after.Stock != nil {
				before.Count = after.Count // it only repeats their ready
			}
			change.Action, change.Details = api.ActionUpdate, differences("", encode(before), encode(after))
			for i, detail := range change.Details {
				change.Details[i] = strings.TrimPrefix(strings.TrimPrefix(detail, "batch."), "stock.")
			}
			if was, is := old.Digests[name], next.Digests[name]; was != is && before.Image == after.Image {
				change.Details = append(change.Details, fmt.Sprintf("image: %s moved from %.19s to %.19s", after.Image, was, is))
			}
			if old.Digests[name] != next.Digests[name] || !bytes.Equal(encode(before.Template), encode(after.Template)) ||
				before.Section() != after.Section() || !reflect.DeepEqual(before.HostPorts(), after.HostPorts()) {
				change.Action = api.ActionReplace
			}
			if change.Action == api.ActionReplace && before.Kind == api.KindVM && before.Section() == after.Section() && after.KeepsDisks() {
				change.Action = api.ActionReboot
			}
		}
		if len(change.Details) > 0 {
			changes = append(changes, change)
		}
	}
	before, after := describeRules(old.Spec.Allow), describeRules(next.Spec.Allow)
	var details []string
	for _, rule := range unionOfKeys(before, after) {
		switch {
		case !before[rule]:
			details = append(details, "allow "+rule)
		case !after[rule]:
			details = append(details, "no longer allow "+rule)
		}
	}
	for _, name := range unionOfKeys(old.Spec.Networks, next.Spec.Networks) {
		if is, declared := next.Spec.Networks[name]; !declared {
			details = append(details, "no longer declare the network "+name)
		} else if is != old.Spec.Networks[name] {
			details = append(details, "declare the network "+name+" as "+is.Range)
		}
	}
	details = append(details, assertionChanges(old.Spec.Assert, next.Spec.Assert)...)
	details = append(details, differences("", encode(api.Blueprint{Volumes: old.Spec.Volumes}), encode(api.Blueprint{Volumes: next.Spec.Volumes}))...)
	details = append(details, machineChanges(old.Spec.Machines, next.Spec.Machines)...)
	if len(details) > 0 {
		changes = append(changes, api.Change{Action: api.ActionUpdate, Details: details})
	}
	return changes
}

func machineChanges(old, next map[string]api.MachineGroup) (details []string) {
	for _, name := range unionOfKeys(old, next) {
		was, existed := old[name]
		is, exists := next[name]
		switch least, most := is.Range(); {
		case !exists:
			details = append(details, "drain and delete the machines of "+name)
		case existed:
			details = append(details, differences("machines."+name, encode(was), encode(is))...)
		case least == most:
			details = append(details, fmt.Sprintf("declare the machines %s: %d of the size %s", name, most, is.Size))
		default:
			details = append(details, fmt.Sprintf("declare the machines %s: %d to %d of the size %s", name, least, most, is.Size))
		}
	}
	return details
}

func sizeOf(workload api.Workload) string {
	if workload.Stock != nil {
		return "ready: " + workload.Count.String()
	}
	return "count: " + workload.Count.String()
}

// DiffTenancy lists what changes between two whole tenancies.
func DiffTenancy(old, next api.Tenancy) []string {
	changes := []string{}
	for _, name := range next.PartitionNames() {
		if !old.HasPartition(name) {
			changes = append(changes, "create the partition "+name)
		}
	}
	for _, name := range next.TenantNames() {
		if !old.HasTenant(name) {
			changes = append(changes, "create the tenant "+name)
		}
	}
	return append(changes, differences("", encode(old), encode(next))...)
}

// differences compares two JSON values, key by key where both are objects.
func differences(path string, before, after json.RawMessage) []string {
	if bytes.Equal(before, after) {
		return nil
	}
	if strings.HasPrefix(path, "env.") || strings.HasPrefix(path, "files.") || path == "user_data" {
		// Their values are long, and may be passwords.
		switch {
		case before == nil:
			return []string{path + ": added"}
		case after == nil:
			return []string{path + ": removed"}
		}
		return []string{path + ": changed"}
	}
	// A long list would be cut off before its change.
	var oldItems, nextItems []json.RawMessage
	if len(before) > longestShown && json.Unmarshal(before, &oldItems) == nil && json.Unmarshal(after, &nextItems) == nil && len(oldItems) == len(nextItems) {
		var lines []string
		for i := range oldItems {
			lines = append(lines, differences(fmt.Sprint(path, ".", i), oldItems[i], nextItems[i])...)
		}
		if len(lines) <= mostItemsShown {
			return lines
		}
	}
	var old, next map[string]json.RawMessage
	if before != nil && json.Unmarshal(before, &old) != nil || after != nil && json.Unmarshal(after, &next) != nil {
		return []string{fmt.Sprintf("%s: %s -> %s", path, brief(before), brief(after))}
	}
	if len(old)+len(next) == 0 {
		return []string{fmt.Sprintf("%s: %s -> %s", path, brief(before), brief(after))}
	}
	var lines []string
	for _, key := range unionOfKeys(old, next) {
		lines = append(lines, differences(strings.TrimPrefix(path+"."+key, "."), old[key], next[key])...)
	}
	return lines
}

const longestShown, mostItemsShown = 100, 10

func brief(value json.RawMessage) string {
	text := []rune(strings.Trim(string(value), `"`))
	switch {
	case value == nil:
		return "(none)"
	case len(text) > longestShown:
		return string(text[:longestShown]) + "…"
	}
	return string(text)
}

func describeRules(rules []api.Rule) map[string]bool {
	described := map[string]bool{}
	for _, rule := range rules {
		described[rule.String()] = true
	}
	return described
}

func unionOfKeys[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func encode[T api.Blueprint | api.Workload | api.Template | api.Tenancy | api.MachineGroup](value T) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // only a NaN could fail, and validation refuses it
	return text.Bytes()
}
