//go:build linux

// Package container runs instances from images, through an OCI runtime.
package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/namespace"
)

// Driver implements driver.Driver. The instance's directory is the runtime's bundle.
type Driver struct {
	driver.BoundCredentials
	// Runtime is a program with runc's command line. If it is empty, crun and runc each do what they are best at.
	Runtime string
	// Init is where it may keep the program that is the first process of containers with "init".
	Init string
	// Key tells the node from others on its machine.
	Key string
}

func rootPath(instance driver.Instance) string { return filepath.Join(instance.Dir, "root") }

// Start implements driver.Driver.
func (d Driver) Start(_ context.Context, instance driver.Instance, spec driver.Spec, mode driver.Mode) (driver.Command, error) {
	if len(spec.Image.Drives) > 0 {
		return driver.Command{}, errors.New(`the image holds a VM's disk; add "kind: vm"`)
	}
	if err := d.Ended(instance); err != nil {
		return driver.Command{}, err
	}
	configure := d.configurePlain
	if spec.IDs != 0 {
		configure = d.configureConfined
	}
	config, err := configure(instance, spec, mode)
	if err != nil {
		return driver.Command{}, err
	}
	// Debian 12's crun cannot keep the cgroup that says whether an attached container's memory ran out,
	// and fails a hook that ends before it has been given the container's state.
	r, err := d.findRuntime(mode == driver.Detached && config.Hooks == nil)
	if err != nil {
		return driver.Command{}, err
	}
	config.Annotations[runtimeNote] = string(r)
	var launched func()
	if r.isCrun() && config.Linux.Seccomp != nil {
		disownNewCalls(config.Linux.Seccomp)
		launched = reuseCompiled(config, instance)
	}
	if err := writeJSON(filepath.Join(instance.Private(), "config.json"), config); err != nil {
		return driver.Command{}, err
	}
	command, err := r.command(instance, "run", mode)
	if command.Launched = launched; mode == driver.Detached {
		command.Args = append(command.Args, "--detach")
	} else if !r.isCrun() {
		command.Args = append(command.Args, "--keep") // or the cgroup would be gone before we could read whether memory ran out
	}
	if spec.IDs != 0 {
		// Each would count against the 200 keys that the kernel allows a user other than the host's root. The seccomp profile bars their use.
		command.Args = append(command.Args, "--no-new-keyring")
	}
	command.Args = append(command.Args, "--bundle", instance.Private(), instance.ID)
	return command, err
}

func (d Driver) configurePlain(instance driver.Instance, spec driver.Spec, mode driver.Mode) (*specs.Spec, error) {
	if err := mountRoot(instance, spec.Image.Layers); err != nil {
		return nil, err
	}
	config, _, err := d.configure(instance, spec, mode, driver.Root(rootPath(instance)))
	return config, err
}

// configure prepares the files and volumes of an instance whose root is mounted. Volumes are seeded from image.
func (d Driver) configure(instance driver.Instance, spec driver.Spec, mode driver.Mode, image driver.Root) (*specs.Spec, []driver.Bind, error) {
	binds, err := driver.WriteFiles(instance, spec)
	if err != nil {
		return nil, nil, err
	}
	process, err := mainProcess(driver.Root(rootPath(instance)), spec, mode)
	if err != nil {
		return nil, nil, err
	}
	user := driver.User{UID: process.User.UID, GID: process.User.GID}
	if spec.IDs != 0 {
		if err := cmp.Or(requireMapped(process.User), giveToRoot(binds, spec.IDs)); err != nil {
			return nil, nil, err
		}
	}
	if err := driver.GiveFiles(binds, user.Outside(spec.IDs)); err != nil {
		return nil, nil, err
	}
	if binds, err = spec.WithMounts(instance, binds, image, user); err != nil {
		return nil, nil, err
	}
	config, err := runtimeConfig(instance, spec.Hostname, process, binds)
	if err != nil {
		return nil, nil, err
	}
	err = errors.Join(d.applyKeys(config, spec.Confinement), spec.Granted.Apply(config))
	nestMounts(config, binds)
	return config, binds, err
}

// mainProcess applies the template to the image's defaults, as Docker does.
func mainProcess(root driver.Root, spec driver.Spec, mode driver.Mode) (*specs.Process, error) {
	defaults, args := spec.Image.Config, spec.Args()
	if len(args) == 0 {
		return nil, driver.ErrNoCommand
	}
	user, err := root.User(cmp.Or(spec.User, defaults.User), spec.Groups...)
	if err != nil {
		return nil, err
	}
	base := []string{driver.DefaultPath, "HOME=" + user.Home, "HOSTNAME=" + spec.Hostname}
	process, err := confinedProcess(spec.Confinement)
	if err != nil {
		return nil, err
	}
	process.Args, process.Terminal, process.User = args, mode == driver.Terminal, specUser(user)
	process.Cwd = filepath.Join("/", cmp.Or(spec.Workdir, defaults.WorkingDir))
	process.Env = driver.Environment(spec.Env, base, driver.TerminalEnvironment(mode), defaults.Env, spec.Identity)
	// The program may be one of the blueprint's files or a device's, which are not mounted yet.
	for _, target := range slices.AppendSeq(slices.Clone(spec.Granted.Mounted), maps.Keys(spec.Files)) {
		if filepath.Base(target) == filepath.Base(args[0]) {
			return process, nil
		}
	}
	if !spec.MayMount(args[0], process.Cwd, process.Env) {
		_, err = root.Program(args[0], process.Cwd, process.Env)
	}
	return process, err
}

func specUser(user driver.User) specs.User {
	return specs.User{UID: user.UID, GID: user.GID, AdditionalGids: append([]uint32{user.GID}, user.Groups...)}
}

// Exec implements driver.Driver.
func (d Driver) Exec(instance driver.Instance, pid int, request api.SessionStart, mode driver.Mode) (driver.Command, error) {
	if request.Workdir != "" && !filepath.IsAbs(request.Workdir) {
		return driver.Command{}, fmt.Errorf("the directory %q is not an absolute path; start it with /", request.Workdir)
	}
	config, err := readConfig(instance)
	if err != nil {
		return driver.Command{}, err
	}
	root, process := driver.RootOf(pid), &config.Process
	if request.User != "" {
		user, err := root.User(request.User, strings.FieldsFunc(config.Annotations[groupsNote], func(r rune) bool { return r == ',' })...)
		if err != nil {
			return driver.Command{}, err
		}
		process.User, process.Env = specUser(user), append(process.Env, "HOME="+user.Home)
		if err := requireMapped(process.User); err != nil && config.ids() != 0 {
			return driver.Command{}, err
		}
	}
	process.Args, process.Terminal, process.Cwd = request.Command, mode == driver.Terminal, cmp.Or(request.Workdir, process.Cwd)
	process.Env = driver.Environment(request.Env, driver.TerminalEnvironment(mode), process.Env)
	if size := request.Terminal; size != nil {
		process.ConsoleSize = &specs.Box{Height: uint(size.Rows), Width: uint(size.Columns)}
	}
	if _, err := root.Program(request.Command[0], process.Cwd, process.Env); err != nil {
		return driver.Command{}, err
	}
	command, err := config.runtime().command(instance, "exec", mode)
	if err != nil {
		return command, err
	}
	if mode == driver.Detached {
		command.Line = standbyLine(root, process, request)
	}
	processFile := filepath.Join(command.Dir, "process.json")
	if mode == driver.Attached {
		command.Args = slices.Concat([]string{"/proc/self/exe", Subcommand, command.PIDFile()}, command.Args)
	}
	if mode != driver.Terminal {
		command.Args = append(command.Args, "--detach")
	}
	command.Args = append(command.Args, "--process", processFile, instance.ID)
	if err := writeJSON(processFile, process); err != nil {
		command.Remove()
		return driver.Command{}, err
	}
	return command, nil
}

// Give implements driver.Driver.
func (d Driver) Give(ctx context.Context, instance driver.Instance, pid int, files map[string]api.File) error {
	tree, err := d.Files(instance, pid)
	if err != nil {
		return err
	}
	return driver.WriteAll(ctx, tree, files)
}

// Files implements driver.Driver.
func (d Driver) Files(instance driver.Instance, pid int) (driver.Files, error) {
	config, err := readConfig(instance)
	if err != nil || !isMounted(rootPath(instance)) {
		return nil, errors.New("it has not been started yet")
	}
	tree := driver.Tree{Root: driver.Root(rootPath(instance)), User: driver.User{UID: config.Process.User.UID, GID: config.Process.User.GID}, IDs: config.ids(), PID: pid}
	if pid != 0 {
		tree.Root = driver.RootOf(pid)
	}
	return tree, nil
}

// Release implements driver.Driver.
func (d Driver) Release(instance driver.Instance) error {
	return errors.Join(d.Ended(instance), namespace.Unmount(rootPath(instance)))
}

func writeJSON[T *specs.Spec | *specs.Process](path string, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, encoded, atomicfile.SurviveCrash)
}

// A storedConfig is the parts of config.json that matter after the start.
type storedConfig struct {
	Process     specs.Process
	Hooks       *specs.Hooks
	Annotations map[string]string
	Linux       struct{ UIDMappings []specs.LinuxIDMapping }
}

func (c storedConfig) runtime() runtime { return runtime(c.Annotations[runtimeNote]) }

func (c storedConfig) ids() namespace.Range {
	if len(c.Linux.UIDMappings) == 0 {
		return 0
	}
	return namespace.Range(c.Linux.UIDMappings[0].HostID)
}

func readConfig(instance driver.Instance) (config storedConfig, err error) {
	content, err := os.ReadFile(filepath.Join(instance.Private(), "config.json"))
	if err == nil {
		err = json.Unmarshal(content, &config)
	}
	return config, err
}
