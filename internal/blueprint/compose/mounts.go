package compose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/go-units"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// A mount is an entry of a service's volumes, which another may have borrowed with volumes_from.
type mount struct {
	types.ServiceVolumeConfig
	owner *workload
}

func (c *converter) mounts(w *workload) {
	for _, text := range take(&w.rest.Tmpfs) {
		c.tmpfs(w, text)
	}
	mounts := c.mountsOf(w)
	// The deepest come first, so that a directory that travels knows what covers parts of it.
	slices.SortStableFunc(mounts, func(a, b mount) int { return cmp.Compare(len(b.Target), len(a.Target)) })
	for _, m := range mounts {
		rest, p := m.ServiceVolumeConfig, m.owner.place.at("volumes")
		rest.Type, rest.Source, rest.Target, rest.ReadOnly = "", "", "", false
		take(&rest.Consistency) // it means nothing on Linux
		switch m.Type {
		case types.VolumeTypeVolume:
			options := orZero(take(&rest.Volume))
			to := c.volume(m)
			if subpath := take(&options.Subpath); to.Host != "" {
				to.Host = path.Join(to.Host, subpath)
			} else {
				to.Subpath, to.NoSeed = subpath, options.NoCopy
			}
			to.ReadOnly, options.NoCopy, rest.Volume = to.ReadOnly || m.ReadOnly, false, &options
			put(&w.Volumes, m.Target, to)
		case types.VolumeTypeBind:
			options := orZero(take(&rest.Bind))
			c.bind(w, m)
			options.CreateHostPath, rest.Bind = false, &options
			takeIf(&options.Propagation, "rprivate")
		case types.VolumeTypeTmpfs:
			options := orZero(take(&rest.Tmpfs))
			tmpfs := api.Tmpfs{Size: api.Size(options.Size)}
			if options.Mode != 0 {
				tmpfs.Mode = fmt.Sprintf("%04o", options.Mode)
			}
			put(&w.Tmpfs, m.Target, tmpfs)
			rest.ReadOnly = m.ReadOnly
		default:
			c.fail(p, "%s is a mount of the type %s; use volume, bind or tmpfs", m.Target, m.Type)
		}
		reportRest(c.reader, p, rest)
	}
}

// mountsOf returns a workload's own mounts, and then those that it borrows for other paths. compose-go has refused cycles.
func (c *converter) mountsOf(w *workload) (mounts []mount) {
	for _, volume := range w.volumes {
		mounts = append(mounts, mount{volume, w})
	}
	for _, text := range w.lenders {
		key, access, _ := strings.Cut(text, ":")
		if key == "container" || c.byKey[key] == nil {
			c.fail(w.place.at("volumes_from"), "%s is not a service of this project; mount a named volume instead", text)
			continue
		}
		for _, m := range c.mountsOf(c.byKey[key]) {
			if m.ReadOnly = m.ReadOnly || access == "ro"; m.Type != types.VolumeTypeTmpfs && !slices.ContainsFunc(mounts, func(own mount) bool { return own.Target == m.Target }) {
				mounts = append(mounts, m)
			}
		}
	}
	return mounts
}

// volume declares the named or anonymous volume of a mount.
func (c *converter) volume(m mount) api.Mount {
	if m.Source == "" {
		name := label(m.owner.name + m.Target)
		c.claim(m.owner.place.at("volumes"), "volume", name, m.owner.key+"'s "+m.Target)
		c.blueprint.Volumes[name] = api.VolumeSpec{PerIndex: m.owner.Replicas() > 1}
		return api.Mount{Volume: name}
	}
	volume, name, p := c.project.Volumes[m.Source], m.Source, place{"volumes", m.Source}
	if len(name) > longestLabel || strings.ContainsAny(name[:1], ".-") {
		name = label(name)
	}
	driver, options := cmp.Or(take(&volume.Driver), "local"), take(&volume.DriverOpts)
	dockerName, external := take(&volume.Name), take(&volume.External)
	extensions := take(&volume.Extensions)
	reportRest(c.reader, p, volume)
	switch {
	case driver == "local" && slices.Contains(strings.Split(options["o"], ","), "bind") && path.IsAbs(options["device"]):
		if extensions[extension] != nil {
			c.fail(p.at(extension), "this is the node's own %s, which has no size, class or index; remove this key, or the driver's options", options["device"])
		}
		return api.Mount{Host: path.Clean(options["device"]), ReadOnly: slices.Contains(strings.Split(options["o"], ","), "ro")}
	case driver != "local" || len(options) > 0:
		c.fail(p, "a volume is a plain directory of a node, with no driver or options; mount the storage on the nodes, and bind its absolute path")
	case bool(external) || dockerName != c.project.Name+"_"+m.Source:
		c.warn(p, "it is this project's own volume %s, and does not start with the data of Docker's %s; `hostler volume import` fills it", name, dockerName)
	}
	c.claim(p, "volume", name, m.Source)
	var spec api.VolumeSpec
	extend(c, p, extensions, blueprint.Amendment.Volume, &spec)
	c.blueprint.Volumes[name] = spec
	return api.Mount{Volume: name}
}

// tmpfs reads PATH[:OPTION,…].
func (c *converter) tmpfs(w *workload, text string) {
	var tmpfs api.Tmpfs
	target, options, _ := strings.Cut(text, ":")
	for option := range strings.SplitSeq(options, ",") {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "", "rw", "nosuid", "nodev":
		case "exec", "noexec":
			tmpfs.Exec = name == "exec"
		case "mode":
			tmpfs.Mode = value
		case "size":
			size, err := units.RAMInBytes(value)
			if tmpfs.Size = api.Size(size); err != nil {
				c.fail(w.place.at("tmpfs"), "%q is not a size; write it like 64m", value)
			}
		default:
			c.warn(w.place.at("tmpfs"), "the option %s of %s is ignored", option, target)
		}
	}
	put(&w.Tmpfs, path.Clean(target), tmpfs)
}
