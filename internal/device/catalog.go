//go:build linux

// Package device finds a node's GPUs and other devices in CDI specs, and says what an instance needs to use them.
package device

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/hostler/hostler/api"
)

// A Catalog is what the specs said when they were read.
type Catalog struct{ specs *cdi.Cache }

// Read reads the specs in the directories, of which a later one overrides an earlier. A broken file hides no other.
func Read(dirs []string) Catalog {
	cache, _ := cdi.NewCache(cdi.WithSpecDirs(dirs...), cdi.WithAutoRefresh(false)) // its errors are kept by file
	return Catalog{cache}
}

// Survey returns each physical device once, sorted by name, and a line for each file or device that cannot be used.
func (c Catalog) Survey() (devices []api.Device, faults []string) {
	broken := c.specs.GetErrors()
	for _, path := range slices.Sorted(maps.Keys(broken)) {
		faults = append(faults, path+": "+strings.Join(strings.Fields(errors.Join(broken[path]...).Error()), " "))
	}
	var entries []entry
	for _, name := range c.specs.ListDevices() {
		entries = append(entries, entryOf(c.specs.GetDevice(name)))
	}
	models := nvidiaModels()
	for _, e := range physical(entries) {
		if _, err := c.Grant([]api.Grant{{Name: e.Name}}); err != nil {
			faults = append(faults, c.specs.GetDevice(e.Name).GetSpec().GetPath()+": "+errors.Unwrap(err).Error())
			continue
		}
		e.Model = cmp.Or(e.Model, e.nvidiaModel(models))
		devices = append(devices, e.Device)
	}
	slices.SortFunc(devices, func(a, b api.Device) int { return cmp.Compare(a.Name, b.Name) })
	return devices, slices.Compact(faults)
}

func kindOf(spec *cdi.Spec) string {
	if spec.GetClass() == api.KindGPU {
		return api.KindGPU
	}
	return spec.Kind
}

// Edits are what an instance needs to use its devices. The zero value changes nothing.
type Edits struct {
	edits cdi.ContainerEdits
	// Env holds the specs' variables and ours, as NAME=VALUE.
	Env []string
	// Mounted holds the paths in a container at which the specs put files of the host.
	Mounted []string
}

// Grant returns the edits for exactly the granted devices, or says which of them has gone.
func (c Catalog) Grant(grants []api.Grant) (Edits, error) {
	var e Edits
	var names, share []string
	seen := map[string]bool{}
	for _, grant := range grants {
		found := c.specs.GetDevice(grant.Name)
		if found == nil {
			return Edits{}, fmt.Errorf("no CDI spec on the node has the device %s any more; run `hostler doctor` there", grant.Name)
		}
		spec := found.GetSpec()
		if err := errors.Join(spec.ApplyEdits(&specs.Spec{}), found.ApplyEdits(&specs.Spec{})); err != nil {
			return Edits{}, fmt.Errorf("the device %s has gone from the node; check its driver, and run `hostler doctor` there: %w", grant.Name, err)
		}
		if !seen[spec.GetPath()] {
			seen[spec.GetPath()] = true
			e.edits.Append(&cdi.ContainerEdits{ContainerEdits: &spec.ContainerEdits})
		}
		e.edits.Append(&cdi.ContainerEdits{ContainerEdits: &found.ContainerEdits})
		if names = append(names, grant.Name); kindOf(spec) == api.KindGPU && grant.Milli < 1000 {
			share = []string{"HOSTLER_GPU_SHARE=" + strconv.FormatFloat(float64(grant.Milli)/1000, 'f', -1, 64)}
		}
	}
	if len(grants) == 0 {
		return e, nil
	}
	e.edits.Env = slices.Concat(e.edits.Env, share, []string{"HOSTLER_DEVICES=" + strings.Join(names, ",")})
	e.Env = e.edits.Env
	for _, mount := range e.edits.Mounts {
		e.Mounted = append(e.Mounted, mount.ContainerPath)
	}
	return e, nil
}

// Apply adds device nodes, their cgroup rules, variables, mounts and hooks to a container.
// A node whose spec names no owner becomes that of the container's user.
func (e Edits) Apply(config *specs.Spec) error {
	if err := e.edits.Apply(config); err != nil {
		return fmt.Errorf("give it its devices: %w", err)
	}
	return nil
}
