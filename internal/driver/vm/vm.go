//go:build linux

// Package vm runs instances as virtual machines, in QEMU.
//
// All that a VM uses is in one directory, which is root's: its own files belong to a user that is
// the VM's alone, and what it shares with others is linked in, read-only. QEMU runs there as that
// user. It can make no file, and gets its sockets and its network as descriptors.
package vm

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/guest"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/logs"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// Driver implements driver.Driver and driver.Machine.
type Driver struct {
	// Cache is a directory for what all VMs share, and Supervisor that of the node's supervisor.
	Cache, Supervisor string
	// Kernel is a root with boot/ and lib/modules/ to take the guests' kernel from, or "" to find one.
	Kernel string
	// Emulate keeps it from using KVM.
	Emulate bool
	Images  *image.Store

	caching sync.Mutex
	probing sync.Mutex
	probed  *Support
}

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, instance driver.Instance, spec driver.Spec, mode driver.Mode) (driver.Command, error) {
	support, h := d.Support(), homeOf(instance)
	if err := support.lack(spec.Accelerated); err != nil {
		return driver.Command{}, err
	}
	plan, err := planOf(instance, spec, mode)
	if err = errors.Join(err, h.make(), h.shelterPlan(instance, spec)); err != nil {
		return driver.Command{}, err
	}
	// A snapshot may be reading its disks.
	for errors.Is(h.task(ctx, false, func(*monitor) error { return nil }), errBusy) {
		if !wake.Sleep(ctx, 200*time.Millisecond) {
			return driver.Command{}, context.Cause(ctx)
		}
	}
	// It is saved before a guest has written anything, so a disk that it does not name holds nothing.
	old, err := h.load()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return driver.Command{}, fmt.Errorf("its disks are left as they are, because their description cannot be read: %w", err)
	}
	hw := hardware{
		Contained: isContained(spec.Image), KVM: support.KVM, CPUs: int(math.Ceil(spec.CPU)), Memory: int64((spec.Memory + api.MiB - 1) / api.MiB),
		UEFI: spec.Firmware == api.FirmwareUEFI, Agent: spec.HasAgent(), Runs: len(plan.Args) > 0, Ports: spec.Ports, Identity: plan.Identity, Casting: spec.Casting,
	}
	if hw.Contained {
		hw.Memory = max(hw.Memory+int64(api.VMOverhead/api.MiB), bootMemory())
	}
	if hw.Shares, err = sharesOf(instance, spec, plan); err != nil {
		return driver.Command{}, err
	}
	if err := h.volumeDrives(ctx, &hw, spec, plan.User); err != nil {
		return driver.Command{}, err
	}
	plan.Shares = hw.mounts()
	if spec.Mould != "" {
		err = h.cloneDrives(ctx, &hw, spec.Mould)
	} else {
		err = d.ownDrives(ctx, h, &hw, old, spec)
	}
	hw.pad()
	if err == nil && spec.Casting {
		err = h.create(ctx, layer{File: memoryFile, Format: "raw"}, hw.Memory<<20)
	}
	if err == nil {
		err = d.addOurs(ctx, h, &hw, spec, plan)
	}
	if durability := map[bool]atomicfile.Durability{false: atomicfile.SurviveCrash, true: atomicfile.SurvivePowerCut}[spec.KeepsDisks()]; err == nil {
		err = h.save(hw, durability)
	}
	if err != nil {
		return driver.Command{}, err
	}
	return d.launcher(instance, launch{Mode: mode, Restore: spec.Mould != ""})
}

// Memory implements driver.Machine. The guest is held to its own; this is room for QEMU and the code that it translates.
func (*Driver) Memory(spec driver.Spec) int64 {
	return int64(spec.ReservedMemory() + spec.Memory/64 + 256*api.MiB)
}

// isContained reports whether an image is a container's, which needs our kernel and our init.
func isContained(i *image.Image) bool { return len(i.Layers) > 0 || len(i.Drives) == 0 }

func planOf(instance driver.Instance, spec driver.Spec, mode driver.Mode) (guest.Plan, error) {
	defaults, machine := spec.Image.Config, sha256.Sum256([]byte("machine "+instance.ID))
	plan := guest.Plan{
		Args: spec.Args(), Env: driver.Environment(spec.Env, defaults.Env), Files: spec.Files, Attached: mode != driver.Detached, OpenInput: spec.OpenInput,
		Workdir: filepath.Join("/", cmp.Or(spec.Workdir, defaults.WorkingDir)), User: cmp.Or(spec.User, defaults.User),
		Identity: guest.Identity{
			Machine: hex.EncodeToString(machine[:16]), Hostname: spec.Hostname, Hosts: spec.Hosts, ResolvConf: spec.ResolvConf, Ports: spec.Ports, Seed: []byte(rand.Text() + rand.Text()),
		},
	}
	plan.Groups, plan.Sysctls, plan.Tmpfs, plan.Init = spec.Groups, spec.Sysctls, driver.TmpfsOf(spec.Confinement), spec.Init
	plan.Credentials = spec.Credentials
	if refused := spec.RefusedByDisk(); len(refused) > 0 && !isContained(spec.Image) {
		return plan, fmt.Errorf(`a VM that boots from a disk takes no %s; remove that, and set it up with "user_data"`, strings.Join(refused, ", "))
	}
	for _, entry := range spec.Identity {
		name, _, _ := strings.Cut(entry, "=")
		if _, overruled := spec.Env[name]; !overruled {
			plan.Identity.Env = append(plan.Identity.Env, entry)
		}
	}
	if len(plan.Args) == 0 && (isContained(spec.Image) || plan.Attached) {
		return plan, driver.ErrNoCommand
	}
	return plan, nil
}

func (d *Driver) launcher(instance driver.Instance, l launch) (driver.Command, error) {
	command, err := driver.NewCommand(instance, l.Mode)
	if err != nil {
		return command, err
	}
	l.Instance, l.Supervisor = instance, d.Supervisor
	command.Args, command.StandsIn = []string{"/proc/self/exe", LaunchSubcommand, command.Dir}, l.Mode != driver.Detached
	command.Failure = func() string {
		failure := failureIn(command.Dir)
		if failure == errExited.Error() {
			failure += ": " + lastLine(instance)
		}
		return failure
	}
	return command, atomicfile.Save(filepath.Join(command.Dir, orderFile), l, atomicfile.SurviveCrash)
}

func lastLine(instance driver.Instance) (last string) {
	if reader, err := logs.NewReader(supervisor.LogDir(instance.Dir), 1); err == nil {
		_ = reader.Drain(func(line api.LogLine) error { last += line.Text; return nil })
	}
	return fmt.Sprintf("%.300s", last)
}

var errNoAgent = errors.New(`the VM has no agent, because it boots from an ISO or has "agent: false"; use SSH, or ` + "`hostler vm console`")

func (d *Driver) agentOf(instance driver.Instance) (agent, error) {
	hw, err := homeOf(instance).load()
	if err == nil && !hw.Agent {
		err = errNoAgent
	}
	return newAgent(d.Supervisor, homeOf(instance).dir), err
}

// Exec implements driver.Driver.
func (d *Driver) Exec(instance driver.Instance, _ int, request api.SessionStart, mode driver.Mode) (driver.Command, error) {
	if _, err := d.agentOf(instance); err != nil {
		return driver.Command{}, err
	}
	command, err := driver.NewCommand(instance, mode)
	if err != nil {
		return command, err
	}
	order := standIn{Supervisor: d.Supervisor, Dir: homeOf(instance).dir, Route: "/exec", Start: request, Mode: mode}
	command.Args, command.StandsIn = []string{"/proc/self/exe", StandInSubcommand, command.Dir}, true
	command.Failure = func() string { return failureIn(command.Dir) }
	if mode == driver.Detached {
		// Its caller removes its directory as soon as it runs.
		command.Args[2], err = os.MkdirTemp(instance.Dir, "order")
	}
	if err == nil {
		err = atomicfile.Save(filepath.Join(command.Args[2], orderFile), order, atomicfile.SurviveCrash)
	}
	return command, err
}

// Give implements driver.Driver.
func (d *Driver) Give(ctx context.Context, instance driver.Instance, pid int, files map[string]api.File) error {
	to, err := d.Files(instance, pid)
	if err != nil {
		return err
	}
	return driver.WriteAll(ctx, to, files)
}

// Files implements driver.Driver.
func (d *Driver) Files(instance driver.Instance, pid int) (driver.Files, error) {
	if pid == 0 {
		return nil, errors.New("a VM's files can be reached only while it runs")
	}
	return d.agentOf(instance)
}

// Ended implements driver.Driver. All that a VM has is in its directory.
func (*Driver) Ended(driver.Instance) error { return nil }

// Release implements driver.Driver.
func (*Driver) Release(driver.Instance) error { return nil }
