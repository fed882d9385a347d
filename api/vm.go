package api

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"time"
)

// Values that apply to a VM where a blueprint is silent.
const (
	DefaultVMMemory      = 512 * MiB
	DefaultVMStopGrace   = Duration(time.Minute)
	DefaultVMStartPeriod = Duration(5 * time.Minute)
	// VMOverhead is reserved besides a VM's memory: for its kernel if its image is a container's, and else for QEMU.
	VMOverhead = 128 * MiB
)

// Limits on a VM.
const (
	maxDisks    = 12
	maxDisk     = 16 * 1024 * GiB
	maxVCPUs    = 240
	maxPatterns = 16
	// maxPatternSteps is of the compiled program.
	maxPatternSteps = 2000
	// maxDiskName is what a virtio disk's serial number holds.
	maxDiskName = 20
)

// The traits by which a node says that it can run VMs, and that the hardware runs them.
const (
	TraitVM  = "vm"
	TraitKVM = "kvm"
)

// A Machine holds the keys of a Template that only a VM has.
type Machine struct {
	Disks       map[string]Size   `json:"disks,omitempty" doc:"Extra disks, by name. The guest finds each as /dev/disk/by-id/virtio-NAME."`
	Firmware    Firmware          `json:"firmware,omitempty" enum:"bios,uefi" doc:"What a disk image boots with. Default: bios."`
	UserData    *File             `json:"user_data,omitempty" doc:"For cloud-init."`
	SSHKeys     []string          `json:"ssh_keys,omitempty" doc:"Public keys, for cloud-init."`
	Agent       *bool             `json:"agent,omitempty" doc:"Whether a cloud image gets Hostler's agent, which exec and cp need. Default: true."`
	Console     map[string]string `json:"console,omitempty" doc:"Regular expressions by name. The first match of each on the console is an event."`
	Accelerated bool              `json:"accelerated,omitempty" doc:"Run only on a node with working KVM."`
	Disposable  bool              `json:"disposable,omitempty" doc:"Its disks may be discarded, as a container's files are. Always so in a job or a pool."`
	Clone       *bool             `json:"clone,omitempty" doc:"Whether a pool starts its instances from the memory of one that it has prepared. Default: true."`
}

// Firmware is what a VM's disk is booted by.
type Firmware string

// The kinds of firmware.
const (
	FirmwareBIOS Firmware = "bios"
	FirmwareUEFI Firmware = "uefi"
)

// What the console of any VM is watched for.
const (
	SignLogin             = "login"
	SignCloudInitStarted  = "cloud-init-started"
	SignUserDataStarted   = "user-data-started"
	SignUserDataFinished  = "user-data-finished"
	SignCloudInitFinished = "cloud-init-finished"
	SignCloudInitFailed   = "cloud-init-failed"
	SignKernelPanic       = "kernel-panic"
)

var builtInSigns = []string{SignLogin, SignCloudInitStarted, SignUserDataStarted, SignUserDataFinished, SignCloudInitFinished, SignCloudInitFailed, SignKernelPanic}

// A Sign is something that a VM's console has shown since the VM was started.
type Sign struct {
	Name string `json:"name"`
	Line string `json:"line"`
}

// KeepsDisks reports whether an instance holds data that only an explicit order may delete.
func (t Template) KeepsDisks() bool { return t.Kind == KindVM && !t.Disposable && t.RootVolume() == "" }

// HasAgent reports whether a VM is to have Hostler's agent.
func (m Machine) HasAgent() bool { return m.Agent == nil || *m.Agent }

// MayClone reports whether a pool's VMs are to be clones.
func (m Machine) MayClone() bool { return m.HasAgent() && (m.Clone == nil || *m.Clone) }

// ReservedDisk returns the space that the scheduler sets aside for an instance.
func (t Template) ReservedDisk() Size {
	total := t.Disk
	for _, size := range t.Disks {
		total += size
	}
	return total
}

// Selector returns the labels and traits that an instance's node must have.
func (t Template) Selector() map[string]string {
	if t.Kind != KindVM {
		return t.On
	}
	selector := map[string]string{TraitVM: "true"}
	if maps.Copy(selector, t.On); t.Accelerated {
		selector[TraitKVM] = "true"
	}
	return selector
}

// disposed returns the template of an instance that ends, and takes its disks with it.
func (t Template) disposed() Template {
	t.Disposable = t.Disposable || t.Kind == KindVM
	return t
}

func (t Template) withMachineDefaults() Template {
	t.Disks, t.Console, t.SSHKeys = nilIfEmpty(t.Disks), nilIfEmpty(t.Console), mapped(t.SSHKeys, strings.TrimSpace)
	if t.Kind != KindVM {
		return t
	}
	t.Memory, t.StopGrace = cmp.Or(t.Memory, DefaultVMMemory), cmp.Or(t.StopGrace, new(DefaultVMStopGrace))
	if t.Firmware == FirmwareBIOS {
		t.Firmware = ""
	}
	for _, flag := range []**bool{&t.Agent, &t.Clone} {
		if *flag != nil && **flag {
			*flag = nil
		}
	}
	if t.Health != nil {
		health := *t.Health
		health.StartPeriod = cmp.Or(health.StartPeriod, DefaultVMStartPeriod)
		t.Health = &health
	}
	return t
}

// refuseMachine names each key that an instance of another kind has no use for.
func (t Template) refuseMachine(f field) {
	given := map[string]bool{
		"disks": t.Disks != nil, "firmware": t.Firmware != "", "user_data": t.UserData != nil, "ssh_keys": t.SSHKeys != nil, "agent": t.Agent != nil,
		"console": t.Console != nil, "accelerated": t.Accelerated, "disposable": t.Disposable, "clone": t.Clone != nil,
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if given[key] {
			f.at(key).name().given(f.at("kind")).fail(`only a VM has %q; add "kind: vm", or remove it`, key)
		}
	}
	if t.Health != nil && t.Health.Console != "" {
		f.at("health", "console").given(f.at("kind")).fail("only a VM has a console; use http, tcp or exec")
	}
}

func (t Template) validateMachine(f field) {
	if t.CPU > maxVCPUs {
		f.at("cpu").fail("%v is over a VM's limit of %d cores", t.CPU, maxVCPUs)
	}
	if t.GPU != 0 {
		f.at("gpu").name().fail("a VM cannot be given a GPU; use a container, or remove it")
	}
	if len(t.Devices) > 0 {
		f.at("devices").name().fail("a VM cannot be given its node's devices; use a container, or remove them")
	}
	if t.Firmware != "" {
		oneOf(f.at("firmware"), t.Firmware, string(FirmwareBIOS), string(FirmwareUEFI))
	}
	t.validateDisks(f)
	t.validateConsole(f)
	if t.UserData != nil && t.UserData.Text != "" && len(t.UserData.Base64) > 0 {
		f.at("user_data").fail(`a file has one source; keep "text" or "base64"`)
	} else if t.UserData != nil && !userDataStart.Match(t.UserData.Content()) {
		f.at("user_data").given(f.at("user_data", "path"), f.at("user_data", "text"), f.at("user_data", "base64")).fail("cloud-init would ignore it; start it with the line #cloud-config, or with #!/bin/sh for a script, and name a file like {path: ./user-data}")
	}
	for i, key := range t.SSHKeys {
		f.at("ssh_keys").item(i).check(CheckPublicKey(key))
	}
	if t.HasAgent() {
		return
	}
	needy := map[string]bool{
		"command": t.Command != nil, "entrypoint": t.Entrypoint != nil, "env": t.Env != nil, "files": t.Files != nil, "prepare": t.Prepare != nil,
		"volumes": t.MountsInside(), "user": t.User != "", "workdir": t.Workdir != "", "health": t.Health != nil && t.Health.Exec != nil,
	}
	for _, key := range slices.Sorted(maps.Keys(needy)) {
		if needy[key] {
			f.at(key).name().fail(`this needs the agent; remove either it or "agent: false"`)
		}
	}
}

// userDataStart matches what cloud-init knows: its own headers, a script, a MIME message or gzip.
var userDataStart = regexp.MustCompile(`^(?i:\s*(#!|#cloud-|#include|#part-handler|## *template:)|content-type:|mime-version:|from |\x1f)`)

// CheckPublicKey says why a text is not one line of an authorized_keys file.
func CheckPublicKey(line string) error {
	fields := strings.Fields(line)
	for i := 1; i < len(fields) && !strings.ContainsAny(line, "\r\n"); i++ {
		// The key's own bytes begin with the length and the name of its type.
		if key, err := base64.StdEncoding.DecodeString(fields[i]); err == nil && len(key) > 4+len(fields[i-1]) && strings.HasPrefix(string(key[4:]), fields[i-1]) {
			return nil
		}
	}
	if strings.Contains(line, "PRIVATE KEY") {
		return errors.New("this is a private key; give the public one, whose file ends in .pub")
	}
	return errors.New("this is no SSH public key; give a line like ssh-ed25519 AAAA…, or a file like {path: ./id_ed25519.pub}")
}

func (t Template) validateDisks(f field) {
	if t.Disk > maxDisk {
		f.at("disk").fail("%s is over the limit of %s", t.Disk.Rounded(), maxDisk)
	}
	if len(t.Disks) > maxDisks {
		f.at("disks").name().fail("%d disks is over the limit of %d", len(t.Disks), maxDisks)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(t.Disks)) {
		switch place := f.at("disks", name); {
		case !place.name().check(CheckLabel(name)):
		case len(name) > maxDiskName:
			place.name().fail("the name is %d characters long; use at most %d", len(name), maxDiskName)
		case name == "root" || strings.HasPrefix(name, "hostler"):
			place.name().fail(`%q is taken; choose another name, or size the first disk with "disk"`, name)
		case t.Disks[name] < MiB || t.Disks[name] > maxDisk:
			place.fail("%s is out of range; use 1Mi to %s", withUnit(t.Disks[name]), maxDisk)
		}
	}
}

func (t Template) validateConsole(f field) {
	if len(t.Console) > maxPatterns {
		f.at("console").name().fail("%d patterns is over the limit of %d", len(t.Console), maxPatterns)
		return
	}
	names := slices.Sorted(maps.Keys(t.Console))
	for _, name := range names {
		place := f.at("console", name)
		if place.name().check(CheckLabel(name)) && slices.Contains(builtInSigns, name) {
			place.name().fail("%q is built in; choose another name", name)
		}
		place.check(checkPattern(t.Console[name]))
	}
	if known := slices.Concat(builtInSigns, names); t.Health != nil && t.Health.Console != "" && !slices.Contains(known, t.Health.Console) {
		f.at("health", "console").given(f.at("console")).fail(`no pattern is built in or declared under "console" as %.80q; choose from %s`, t.Health.Console, strings.Join(known, ", "))
	}
}

// leavesOf counts an expression's characters and classes, with its repeats written out.
func leavesOf(pattern *syntax.Regexp) (count int) {
	switch {
	case pattern.Op == syntax.OpLiteral:
		return len(pattern.Rune)
	case len(pattern.Sub) == 0:
		return 1
	}
	for _, part := range pattern.Sub {
		count += leavesOf(part)
	}
	if pattern.Op == syntax.OpRepeat {
		count *= max(pattern.Min, pattern.Max, 1)
	}
	return count
}

// checkPattern bounds the work that a node does for each character of a console.
func checkPattern(text string) error {
	if len(text) > 1024 {
		return errors.New("the pattern is over the limit of 1 KiB")
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return err
	}
	tooLarge := errors.New("the pattern is too large; use fewer or shorter repeats")
	if leavesOf(parsed) > maxPatternSteps { // compiling it could take a million
		return tooLarge
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxPatternSteps {
		return tooLarge
	}
	if empty, _ := regexp.MatchString(text, ""); empty {
		return errors.New("the pattern matches an empty line; name some of the text to wait for")
	}
	return nil
}

// A PowerAction is something that can be done to a VM.
type PowerAction string

// The actions.
const (
	PowerStart  PowerAction = "start"
	PowerStop   PowerAction = "stop"
	PowerReboot PowerAction = "reboot"
	PowerPause  PowerAction = "pause"
	PowerResume PowerAction = "resume"
)

// A PowerRequest starts, stops, reboots, pauses or resumes a VM.
type PowerRequest struct {
	Action PowerAction `json:"action" enum:"start,stop,reboot,pause,resume"`
	Force  bool        `json:"force,omitempty" doc:"Cut the power, without asking the guest to shut down."`
}

// A MigrateRequest moves a VM to another node.
type MigrateRequest struct {
	To   string `json:"to,omitempty" doc:"Default: the node that the scheduler likes best."`
	Cold bool   `json:"cold,omitempty" doc:"Shut it down, copy its disks, and boot it there. The nodes' processors may then differ."`
}

// A SnapshotRequest makes a VM's disks the next version of an image.
type SnapshotRequest struct {
	Name string   `json:"name" doc:"Without a tag. The new version is NAME:vN, and NAME:latest."`
	Tags []string `json:"tags,omitempty"`
	Keep int      `json:"keep,omitempty" minimum:"0" maximum:"1000" doc:"How many versions stay, besides those that are used or tagged. Default: 5."`
}
