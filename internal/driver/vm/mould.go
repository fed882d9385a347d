//go:build linux

package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	if err == nil {
		err = inside.sync(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	hw, err := h.load()
	state, createErr := os.Create(h.path(stateFile))
	if err = errors.Join(err, createErr); err != nil {
		return err
	}
	if err := h.task(ctx, true, func(m *monitor) error {
		if err := errors.Join(m.pass("state", state), m.enable(sharedMemory), m.do("stop", arguments{})); err != nil {
			return err
		}
		if err := m.do("migrate", arguments{URI: "fd:state"}); err != nil {
			return err
		}
		if err := m.awaitMigration("completed"); err != nil {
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
	// QEMU before 8.2 opens its memory for writing, even to map it privately. IsSound notices if one does write.
	err = errors.Join(err, h.freeze(memoryFile), os.Chmod(h.path(memoryFile), 0o666), atomicfile.Sync(h.path(memoryFile)), h.save(hw, atomicfile.SurviveCrash))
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
	if hw.Cloned, hw.Unrenewed = true, true; hw.UEFI && !hw.Contained {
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

// restore has a VM that waits for its state go on from the file.
func (m *monitor) restore(h home) error {
	state, err := os.Open(h.path(stateFile))
	if err != nil {
		return err
	}
	if err := errors.Join(m.pass("state", state), m.enable(sharedMemory), m.do("migrate-incoming", arguments{URI: "fd:state"})); err != nil {
		return err
	}
	if err := m.awaitMigration("completed"); err != nil {
		return err
	}
	return m.do("cont", arguments{})
}
