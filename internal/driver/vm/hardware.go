//go:build linux

package vm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/internal/guest"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/supervisor"
)

// Hardware is all that QEMU is told of a VM. Equal hardware can take each other's memory.
type hardware struct {
	// Contained says that it runs a container's image, under our kernel.
	Contained bool `json:"contained,omitempty"`
	// Type is QEMU's name for the machine, if it must be one version of that.
	Type string `json:"type,omitempty"`
	KVM  bool   `json:"kvm,omitempty"`
	UEFI bool   `json:"uefi,omitempty"`
	CPUs int    `json:"cpus"`
	// Memory is in MiB, and Padding in KiB on top of that.
	Memory  int64   `json:"memory"`
	Padding int64   `json:"padding,omitempty"`
	Drives  []drive `json:"drives"`
	// Spares holds the disks that the blueprint no longer names.
	Spares []drive        `json:"spares,omitempty"`
	Ports  []network.Port `json:"ports"`
	Shares []share        `json:"shares,omitempty"`
	// Agent says that it is to have one, and Runs that this is to run a program and tell its outcome.
	Agent bool `json:"agent,omitempty"`
	Runs  bool `json:"runs,omitempty"`

	Identity guest.Identity `json:"identity"`
	// Casting has its memory in a file, of which Cloned has a private copy. Unrenewed says that it still has the mould's identity.
	Casting   bool `json:"casting,omitempty"`
	Cloned    bool `json:"cloned,omitempty"`
	Unrenewed bool `json:"unrenewed,omitempty"`
	// ReadOnlyMould says that QEMU can map that file without the right to write it, as it can since 8.2.
	ReadOnlyMould bool `json:"read_only_mould,omitempty"`
}

// A drive is a stack of files, of which only the last can be written.
type drive struct {
	Name   string  `json:"name"`
	Layers []layer `json:"layers"`
	Size   int64   `json:"size,omitempty"`
	Role   role    `json:"role"`
	// Remote takes the place of the files for a volume.
	Remote remote `json:"remote,omitzero"`
}

type role string

const (
	// A disk is the user's, and is kept from one start to the next. Scratch is written too, and made afresh.
	roleDisk    role = "disk"
	roleScratch role = "scratch"
	roleFixed   role = "fixed"
	roleCD      role = "cd"
	roleVolume  role = "volume"
)

type layer struct {
	File   string `json:"file"`
	Format string `json:"format"`
	// Origin names content that another node may have too.
	Origin string `json:"origin,omitempty"`
}

func (d drive) writable() bool { return d.Role == roleDisk || d.Role == roleScratch }
func (d drive) top() layer     { return d.Layers[len(d.Layers)-1] }

// nodeOf names a drive in QEMU.
func nodeOf(index int) string { return fmt.Sprint("drive", index) }

// A blockNode is QEMU's description of a drive or one of its parts. Every backing file is named here, so none is read from a header.
type blockNode struct {
	Driver   string          `json:"driver"`
	Name     string          `json:"node-name,omitempty"`
	Filename string          `json:"filename,omitempty"`
	ReadOnly bool            `json:"read-only,omitempty"`
	Discard  string          `json:"discard,omitempty"`
	Locking  string          `json:"locking,omitempty"`
	File     *blockNode      `json:"file,omitempty"`
	Backing  json.RawMessage `json:"backing,omitempty"`
	Server   *socketAddress  `json:"server,omitempty"`
	Export   string          `json:"export,omitempty"`
}

func stack(layers []layer, writable bool) (node *blockNode) {
	for i, l := range layers {
		above := &blockNode{Driver: l.Format, File: &blockNode{Driver: "file", Filename: l.File}}
		if above.ReadOnly = !writable || i < len(layers)-1; above.ReadOnly {
			above.File.Locking = "off" // or one VM could lock the others out of an image
		} else {
			above.Discard = "unmap"
		}
		if l.Format == "qcow2" {
			above.Backing, _ = json.Marshal(node)
		}
		node = above
	}
	return node
}

func (n *blockNode) String() string {
	encoded, _ := json.Marshal(n)
	return string(encoded)
}

// Files in a VM's directory.
const (
	kernelFile, initrdFile     = "kernel", "initrd"
	firmwareFile, settingsFile = "firmware", "firmware-settings"
	memoryFile, stateFile      = "memory", "state"
	planFile                   = "plan"
)

// The sockets that QEMU listens on, in the order of their descriptors. The task monitor is for what takes long, and the last only listens for events.
const controlSocket, taskSocket, consoleSocket, eventSocket = "control", "task", "console", "events"

// firstFD is the first that QEMU inherits.
const firstFD = 3

var sandbox = []string{"-nodefaults", "-no-user-config", "-display", "none", "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"}

// pad gives 8 KiB more memory to an emulated machine that may migrate. Before 9.0, QEMU tracks the writes to
// a whole number of 256 KiB in a quicker way, which overlooks some of an emulator's, and so loses them.
func (hw *hardware) pad() {
	if !hw.KVM && !hw.Casting && !hw.Cloned && len(hw.Shares) == 0 {
		hw.Padding = 8
	}
}

// arguments returns QEMU's. It inherits the sockets, a tap for each port, and a connection for each share and then for each volume.
func (hw hardware) arguments(sockets []string) []string {
	args := slices.Clone(sandbox)
	add := func(flag, format string, values ...any) { args = append(args, flag, fmt.Sprintf(format, values...)) }
	machine, bus, id := cmp.Or(hw.Type, "q35"), "pci", hw.Identity.Machine
	if hw.Contained {
		machine, bus = "microvm,rtc=on", "device"
	}
	if hw.Casting || hw.Cloned {
		machine += ",memory-backend=ram"
		access := "share=off"
		if hw.Casting {
			access = "share=on"
		} else if hw.ReadOnlyMould {
			access += ",readonly=on,rom=off"
		}
		add("-object", "memory-backend-file,id=ram,size=%dM,mem-path=%s,%s", hw.Memory, memoryFile, access)
	} else if len(hw.Shares) > 0 { // their servers work in its memory
		machine += ",memory-backend=ram"
		add("-object", "memory-backend-memfd,id=ram,size=%dM,share=on", hw.Memory)
		add("-global", "virtio-mmio.force-legacy=%t", false)
	}
	args = append(args, "-machine", machine, "-m", fmt.Sprint(hw.Memory<<10+hw.Padding, "K"), "-smp", fmt.Sprint(hw.CPUs), "-uuid", strings.Join([]string{id[:8], id[8:12], id[12:16], id[16:20], id[20:]}, "-"))
	if hw.KVM {
		args = append(args, "-accel", "kvm", "-cpu", "host")
	} else {
		// The oldest that present distributions run on. What came later is slower to emulate than to do without.
		args = append(args, "-accel", "tcg,tb-size=96", "-cpu", "Nehalem,+rdrand,check=off")
	}
	// A kernel's own words are the log of a cloud image, and only a fault of a container's.
	logs := map[string]string{consoleSocket: ",logappend=on,logfile=/dev/" + map[bool]string{false: "stdout", true: "stderr"}[hw.Contained]}
	for i, name := range sockets {
		add("-chardev", "socket,id=%s,fd=%d,server=on,wait=off%s", name, firstFD+i, logs[name])
	}
	args = append(args, "-qmp", "chardev:"+controlSocket, "-qmp", "chardev:"+taskSocket, "-qmp", "chardev:"+eventSocket, "-serial", "chardev:"+consoleSocket)
	if hw.Agent {
		add("-device", "virtio-serial-%s,max_ports=4", bus)
		// Unlike its file, a device's log is written before the guest goes on, so that a power-off loses nothing.
		for _, port := range [][3]string{{supervisor.GuestSocket, guest.AgentPort}, {"stdout", guest.StdoutPort, "log"}, {"stderr", guest.StderrPort, "log"}} {
			if port[2] != "" {
				add("-chardev", "file,id=%s,path=/dev/null,logappend=on,logfile=/dev/%[1]s", port[0])
			}
			add("-device", "virtserialport,chardev=%s,name=%s", port[0], port[1])
		}
	}
	nextFD := firstFD + len(sockets) + len(hw.Ports) + len(hw.Shares)
	for i, d := range hw.Drives {
		node := stack(d.Layers, d.writable())
		if d.Role == roleVolume {
			node, nextFD = remoteNode(nextFD), nextFD+1
		}
		node.Name = nodeOf(i)
		args = append(args, "-blockdev", node.String())
		switch {
		case d.Role == roleCD:
			add("-device", "ide-cd,drive=%s,bootindex=2", node.Name) // after the disk, so that what it installs is what boots
		case d.Name == guest.RootDrive && !hw.Contained:
			add("-device", "virtio-blk-%s,drive=%s,serial=%s,bootindex=1", bus, node.Name, d.Name)
		default:
			add("-device", "virtio-blk-%s,drive=%s,serial=%s", bus, node.Name, d.Name)
		}
	}
	for i, port := range hw.Ports {
		add("-netdev", "tap,id=net%d,fd=%d", i, firstFD+len(sockets)+i)
		add("-device", "virtio-net-%s,netdev=net%d,mac=%s,host_mtu=%d%s", bus, i, port.MAC, port.MTU, map[bool]string{false: ",romfile="}[hw.Contained])
	}
	for i, s := range hw.Shares {
		add("-chardev", "socket,id=%s,fd=%d", s.Tag, firstFD+len(sockets)+len(hw.Ports)+i)
		add("-device", "vhost-user-fs-%s,chardev=%s,tag=%[2]s", bus, s.Tag)
	}
	return append(args, hw.bootArguments()...)
}

func (hw hardware) bootArguments() []string {
	if hw.Contained {
		line := "console=ttyS0 quiet loglevel=1 panic=-1 reboot=t rootfstype=ramfs pci=off i8042.noaux i8042.nokbd cryptomgr.notests"
		if !hw.KVM {
			line += emulatedClock()
		}
		return []string{"-no-reboot", "-kernel", kernelFile, "-initrd", initrdFile, "-append", line + " -- " + guest.InitSubcommand}
	}
	args := []string{"-device", "VGA", "-vnc", "none", "-device", "virtio-rng-pci", "-device", "qemu-xhci", "-device", "usb-tablet"}
	if hw.UEFI {
		args = append(args, "-drive", "if=pflash,format=raw,readonly=on,file="+firmwareFile, "-drive", "if=pflash,format=raw,file="+settingsFile)
	}
	return args
}

// emulatedClock tells the kernel the rate of the processor's counter, which is the host's. Under emulation it may hang while it measures that.
func emulatedClock() string {
	content, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(content)) {
		if rest, found := strings.CutPrefix(line, "bogomips"); found {
			if twice, err := strconv.ParseFloat(strings.Trim(rest, " \t:\n"), 64); err == nil {
				return fmt.Sprintf(" tsc_early_khz=%.0f tsc=reliable", twice*500)
			}
		}
	}
	return ""
}
