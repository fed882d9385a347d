package api

import (
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Limits on a template.
const (
	maxCPU     = 4096
	minMemory  = 6 * MiB // below this the container runtime itself cannot start
	minLogSize = 64 * KiB
	// maxArgument is the kernel's limit on one argument or environment entry.
	maxArgument = 128*1024 - 1
	maxPath     = 4095
	// minExclusiveGrace lets an exclusive instance outlast a change of leader.
	minExclusiveGrace = 10 * time.Second
	maxGrace          = 87600 * time.Hour
	minInterval       = Duration(10 * time.Millisecond)
)

var userPattern = regexp.MustCompile(`^[^:\s\x00]+(:[^:\s\x00]+)?$`)

// Validate returns every fault in a request whose template has had its defaults filled in.
func (r RunRequest) Validate() []FieldError {
	var errs []FieldError
	root := field{errs: &errs}
	r.Template.validate(root)
	r.refusePrepare(root)
	r.refuseVolumes(root)
	r.Placement.validate(root, "", RunWorkload, []string{RunWorkload})
	validateRules(root.at("allow"), r.Rules(), "", []string{RunWorkload})
	return errs
}

func (t Template) validate(f field) {
	oneOf(f.at("kind"), t.Kind, string(KindContainer), string(KindVM), string(KindProcess))
	switch t.Kind {
	case KindVM:
		t.validateMachine(f)
	case KindContainer, KindProcess:
		t.refuseMachine(f)
	}
	switch {
	case t.Kind == KindContainer && t.Image == "":
		f.given(f.at("kind"), f.at("image")).fail(`a container needs an image; add "image", or use "kind: process" to run a program of the host`)
	case t.Kind == KindVM && t.Image == "":
		f.given(f.at("image")).fail(`a VM needs an image; add "image", with a container's image, a disk or the URL of one`)
	case t.Kind == KindProcess && t.Image != "":
		f.at("image").fail(`a process runs on the host's files and takes no image; remove "image" or "kind"`)
	case t.Kind == KindProcess && len(t.Command)+len(t.Entrypoint) == 0:
		f.given(f.at("command"), f.at("entrypoint")).fail(`a process needs a command; add one like command: [/usr/bin/program, --flag]`)
	case t.Image != "":
		f.at("image").check(CheckImageName(t.Image))
	}
	if !(t.CPU >= 0.001 && t.CPU <= maxCPU) {
		f.at("cpu").fail("%v is out of range; use 0.001 to %d cores", t.CPU, maxCPU)
	}
	if t.Memory != 0 && t.Memory < minMemory {
		f.at("memory").fail("%s is too little to start in; use at least %s", withUnit(t.Memory), minMemory)
	}
	if t.Disk != 0 && t.Disk < MiB {
		f.at("disk").fail("%s is too little to reserve; write it like 10Gi", withUnit(t.Disk))
	}
	t.validateMounts(f)
	t.validateNeeds(f)
	t.validateConfinement(f)
	t.validateSecretUses(f)
	t.validateCredentials(f)
	if t.LogSize < minLogSize {
		f.at("log_size").fail("%s is too little; use at least %s", withUnit(t.LogSize), minLogSize)
	}
	f.at("entrypoint").arguments(t.Entrypoint)
	f.at("command").arguments(t.Command)
	f.at("prepare").arguments(t.Prepare)
	if t.PrepareTimeout < 0 || t.PrepareTimeout.Std() > maxGrace {
		f.at("prepare_timeout").fail("%s is out of range; use up to 87600h", t.PrepareTimeout)
	}
	t.validateProcess(f)
	if t.Health != nil {
		t.Health.validate(f.at("health"))
	}
	oneOf(f.at("restart"), t.Restart, string(RestartAlways), string(RestartOnFailure), string(RestartNever))
	t.validateInterfaces(f.at("networks"))
	if shortest := map[bool]time.Duration{false: time.Second, true: minExclusiveGrace}[t.Exclusive]; t.Grace() < shortest || t.Grace() > maxGrace {
		f.at("reschedule_after").given(f.at("exclusive")).fail("%s is out of range; use %s to 87600h", t.RescheduleAfter, shortest)
	}
	if t.StopSignal != "" {
		_, err := ParseSignal(t.StopSignal)
		f.at("stop_signal").check(err)
	}
}

// validateProcess checks what a command has in common with a main process.
func (t Template) validateProcess(f field) {
	if t.Timeout < 0 || t.Timeout.Std() > maxGrace {
		f.at("timeout").fail("%s is out of range; use up to 87600h", t.Timeout)
	}
	t.validateContent(f)
	if t.User != "" && !userPattern.MatchString(t.User) {
		f.at("user").fail("%q is not a user; write it like www-data, 1000 or 1000:1000", t.User)
	}
	if t.Workdir != "" && (!path.IsAbs(t.Workdir) || strings.Contains(t.Workdir, "\x00")) {
		f.at("workdir").fail("%q is not an absolute path; start it with /", t.Workdir)
	}
}

func (t Template) refusePrepare(f field) {
	if t.Clone != nil && t.Kind == KindVM {
		f.at("clone").name().fail("only a pool's VMs are clones; remove it")
	}
	if t.Machines != "" {
		f.at("machines").fail(`only a pool leases whole machines; give the group a label, and name that in "on"`)
	}
	if len(t.Prepare) > 0 {
		f.at("prepare").fail("only a pool's instances are prepared; put it in the command, or in a job that this one starts after")
	}
}

func (t Template) validateContent(f field) {
	for _, name := range slices.Sorted(maps.Keys(t.Env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			f.at("env", name).name().fail("%q is not a variable name; write NAME: value", name)
			continue
		}
		f.at("env", name).argument(name + "=" + t.Env[name])
	}
	for _, name := range slices.Sorted(maps.Keys(t.Files)) {
		t.validateFile(f.at("files", name), name)
	}
}

// withUnit spells a size so that a unit that was forgotten shows.
func withUnit(size Size) string {
	if size < KiB {
		return fmt.Sprintf("%d (bytes, as it has no unit)", size)
	}
	return size.Rounded()
}

func (t Template) validateFile(f field, name string) {
	switch {
	case len(name) > maxPath:
		f.name().fail("the path is %d bytes long; Linux takes at most %d", len(name), maxPath)
	case name != path.Clean("/"+name) || name == "/" || strings.Contains(name, "\x00"):
		f.name().fail("%q is not the absolute path of a file; write it like /etc/app/app.conf", name)
	default:
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			if _, ok := t.Files[dir]; ok {
				f.name().fail("%s is a file, so it cannot hold %s; remove one of them", dir, name)
			}
		}
	}
	file := t.Files[name]
	if file.Text != "" && len(file.Base64) > 0 {
		f.fail(`a file has one source; keep "text" or "base64"`)
	}
	_, err := ParseFileMode(file.Mode)
	f.at("mode").check(err)
}

func (h Health) validate(f field) {
	probes := 0
	if h.HTTP != "" {
		probes++
		if _, err := url.ParseRequestURI(h.HTTP); err != nil || h.HTTP[0] != '/' {
			f.at("http").fail("%q is not a path; write it like {http: /healthz, port: 8080}", h.HTTP)
		}
		f.at("port").port(h.Port)
	}
	if h.TCP != 0 {
		probes++
		f.at("tcp").port(h.TCP)
	}
	if len(h.Exec) > 0 {
		probes++
		f.at("exec").arguments(h.Exec)
	}
	if h.Console != "" {
		probes++
	}
	const oneProbe = "a health check has exactly one of http, tcp, exec and console; write it like {http: /healthz, port: 80} or {tcp: 5432}"
	strayPort := h.HTTP == "" && h.Port != 0
	if strayPort {
		f.at("port").given(f.at("http")).fail(`"port" goes with "http"; add a path, or for a plain connection write only {tcp: %d}`, h.Port)
	}
	if probes > 1 {
		f.fail(oneProbe)
	} else if probes == 0 && !strayPort {
		f.given(f.at("http"), f.at("tcp"), f.at("exec"), f.at("console")).fail(oneProbe + ", or for a cloud image {console: " + SignCloudInitFinished + "}")
	}
	if h.Interval < minInterval {
		f.at("interval").fail("%s is too short; use at least %s", h.Interval, minInterval)
	}
	if h.Retries < 1 {
		f.at("retries").fail("%d is too few; use at least 1", h.Retries)
	}
}

func (f field) arguments(arguments []string) {
	for i, argument := range arguments {
		f.item(i).argument(argument)
	}
}

func (f field) argument(text string) {
	if strings.Contains(text, "\x00") {
		f.fail(`the text holds a NUL byte, which Linux cannot pass to a program; put it in "files"`)
	}
	if len(text) > maxArgument {
		f.fail(`the text is over Linux's limit of 128 KiB; put it in "files"`)
	}
}
