//go:build linux

package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/guest"
)

// sharedMemory leaves the memory out of a saved state, since it is in a file already.
const sharedMemory = "x-ignore-shared"

// Cast implements driver.Machine.
func (d *Driver) Cast(ctx context.Context, instance driver.Instance, dir string) error {
	h, mould := homeOf(instance), home{dir: dir}
	inside, err := d.agentOf(instance)
	if err != nil {
		return &driver.UnfitError{Cause: err}
	}
	if err := inside.sync(ctx); err != nil {
		return &driver.UnfitError{Cause: err, Unanswered: true}
	}
	hw, err := h.load()
	if err != nil {
		return err
	}
	if err := h.task(ctx, true, func(m *monitor) error {
		hw.ReadOnlyMould = m.do("qom-get", arguments{Path: "/objects/ram", Property: "rom"}) == nil
		if err := m.save(h); err != nil {
			return err
		}
		// Nothing may have the files open once they are shared.
		return instance.Cgroup.Destroy()
	}); err != nil {
		return err
	}
	hw.Drives = slices.DeleteFunc(hw.Drives, func(d drive) bool {
		return slices.Contains([]string{guest.PlanDrive, guest.SeedDrive, guest.ToolsDrive}, d.Name)
	})
	for _, d := range hw.Drives {
		err = errors.Join(err, h.freeze(d.top().File))
	}
	if err = errors.Join(err, h.freeze(memoryFile)); !hw.ReadOnlyMould {
		// QEMU before 8.2 opens its memory for writing, even to map it privately. IsSound notices if one does write.
		err = errors.Join(err, os.Chmod(h.path(memoryFile), 0o666))
	}
	err = errors.Join(err, atomicfile.Sync(h.path(memoryFile)), h.save(hw, atomicfile.SurviveCrash))
	if err = cmp.Or(err, os.Rename(h.dir, dir)); err != nil {
		return err
	}
	return os.WriteFile(mould.path(sealFile), []byte(mould.seal()), 0o600)
}

const sealFile = "seal"

// seal returns what changes when the memory is written, or QEMU or this binary is replaced. Only root can set such a time back.
func (h home) seal() string {
	seal := ownHash()
	program, _ := exec.LookPath(qemu)
	for _, path := range []string{h.path(memoryFile), program} {
		changed := time.Now()
		if info, err := os.Stat(path); err == nil {
			changed = info.ModTime()
		}
		seal += fmt.Sprint(" ", changed.UnixNano())
	}
	return seal
}

// IsSound implements driver.Machine.
func (*Driver) IsSound(dir string) bool {
	mould := home{dir: dir}
	seal, _ := os.ReadFile(mould.path(sealFile))
	return string(seal) == mould.seal()
}

// cloneDrives gives a VM a mould's memory, and an empty layer over each of its disks.
func (h home) cloneDrives(ctx context.Context, hw *hardware, dir string) error {
	mould := home{dir: dir}
	cast, err := mould.load()
	if err = errors.Join(err, h.link(mould.path(memoryFile), memoryFile), h.link(mould.path(stateFile), stateFile)); err != nil {
		return err
	}
	if hw.Cloned, hw.Unrenewed, hw.ReadOnlyMould = true, true, cast.ReadOnlyMould; hw.UEFI && !hw.Contained {
		err = errors.Join(h.link(mould.path(firmwareFile), firmwareFile), copyFile(mould.path(settingsFile), h.path(settingsFile), 0o600), h.give(settingsFile))
	}
	for _, d := range cast.Drives {
		for _, l := range d.Layers {
			err = errors.Join(err, h.link(mould.path(l.File), l.File))
		}
		if d.writable() {
			d.Layers = append(d.Layers, layer{File: layerFile(d.Name, 2), Format: "qcow2"})
			err = errors.Join(err, h.create(ctx, d.top(), d.Size))
		}
		hw.Drives = append(hw.Drives, d)
	}
	return err
}

// save stops a VM, and writes its state to the file.
func (m *monitor) save(h home) error {
	return m.passState(h, os.Create, func(file *os.File, conn net.Conn) error {
		return inTurn(
			func() error { return m.do("stop", arguments{}) },
			func() error { return m.do("migrate", arguments{URI: "fd:state"}) },
			func() error { _, err := io.Copy(file, conn); return err })
	})
}

// restore has a VM that waits for its state go on from the file.
func (m *monitor) restore(h home) error {
	if err := m.passState(h, os.Open, func(file *os.File, conn net.Conn) error {
		err := m.do("migrate-incoming", arguments{URI: "fd:state"})
		if err == nil {
			_, _ = io.Copy(conn, file) // QEMU tells if it has not got all
		}
		return err
	}); err != nil {
		return err
	}
	return m.do("cont", arguments{})
}

// passState migrates between a VM and its state file. That goes through a socket, since QEMU 11 takes no file's descriptor for it.
func (m *monitor) passState(h home, open func(string) (*os.File, error), migrate func(*os.File, net.Conn) error) error {
	file, err := open(h.path(stateFile))
	if err != nil {
		return err
	}
	defer file.Close()
	conn, err := m.connect("state")
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(m.ctx, func() { _ = conn.Close() })()
	return inTurn(
		func() error { return m.enable(sharedMemory) },
		func() error { return migrate(file, conn) },
		conn.Close,
		func() error { return m.awaitMigration("completed") })
}
