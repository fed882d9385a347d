package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/excerpt"
	"github.com/hostler/hostler/internal/memfile"
)

// The exit statuses that have a meaning in GARM's contract.
const (
	statusNotFound  = 30
	statusDuplicate = 31
)

// maxUserData leaves a provider's own cloud-config room inside EC2's 16 KiB, which is the lowest limit.
const maxUserData = 15_000

// An Exec calls a GARM external provider, by the interface v0.1.0.
type Exec struct {
	Path   string
	Config []byte
	// Mark is both the controller's ID and the pool's, since some providers list by the pool alone.
	Mark string
}

// A bootstrap is what CreateInstance reads.
type bootstrap struct {
	Name       string                     `json:"name"`
	PoolID     string                     `json:"pool_id"`
	Flavor     string                     `json:"flavor"`
	Image      string                     `json:"image"`
	OSType     string                     `json:"os_type"`
	Arch       string                     `json:"arch"`
	SSHKeys    []string                   `json:"ssh-keys"`
	Labels     []string                   `json:"labels"`
	ExtraSpecs map[string]json.RawMessage `json:"extra_specs"`
	// The providers refuse a machine that lacks these, though only GARM's own script would use them.
	Token string `json:"instance-token"`
	Tools []tool `json:"tools"`
}

type tool struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	DownloadURL  string `json:"download_url"`
	Filename     string `json:"filename"`
}

// An instance is the part of a provider's answer that we use.
type instance struct {
	ID     string `json:"provider_id"`
	Name   string `json:"name"`
	Status string `json:"status"`
	Fault  []byte `json:"provider_fault"`
}

// bootstrapOf sends the script as one that root runs before the runner's, which is left empty. Unlike that one, it is no template.
func (e Exec) bootstrapOf(o Order) ([]byte, error) {
	arch, encode := cmp.Or(o.Size.Arch, runtime.GOARCH), func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	join := encode(o.script(nil))
	if size := len(join) + len(strings.Join(o.SSHKeys, "")); size > maxUserData {
		return nil, fmt.Errorf("the script and the SSH keys come to %d bytes of user data, over the limit of %d; use fewer keys or labels, or a shorter prepare", size, maxUserData)
	}
	b := bootstrap{
		Name: o.Name, PoolID: e.Mark, Flavor: o.Size.Flavor, Image: o.Size.Image, OSType: "linux", Arch: arch, SSHKeys: append([]string{}, o.SSHKeys...), Labels: []string{"hostler"}, Token: "unused",
		Tools:      []tool{{OS: "linux", Architecture: strings.Replace(arch, "amd64", "x64", 1), DownloadURL: "https://unused.invalid/", Filename: "unused"}},
		ExtraSpecs: map[string]json.RawMessage{},
	}
	if specs := strings.TrimSpace(o.Size.ExtraSpecs); specs != "" && specs != "null" {
		if err := json.Unmarshal([]byte(specs), &b.ExtraSpecs); err != nil {
			return nil, fmt.Errorf("extra_specs: %w", err)
		}
	}
	b.ExtraSpecs["pre_install_scripts"] = fmt.Appendf(nil, `{"hostler":%q}`, join)
	b.ExtraSpecs["runner_install_template"] = fmt.Appendf(nil, "%q", encode("#!/bin/sh\n"))
	return json.Marshal(b)
}

// Create asks for a machine that will run the join script.
func (e Exec) Create(ctx context.Context, o Order) error {
	input, err := e.bootstrapOf(o)
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrUntouched)
	}
	output, status, err := e.run(ctx, "CreateInstance", input)
	var made instance
	switch {
	case status == statusDuplicate || status == statusCutShort:
		return fmt.Errorf("%w; %w", err, ErrUnclear)
	case status == statusNotRun:
		return fmt.Errorf("%w; %w", err, ErrUntouched)
	case err != nil:
		return err
	case json.Unmarshal(output, &made) != nil || made.Name != o.Name:
		return fmt.Errorf("%s CreateInstance has printed %.80q, which is not the instance; %w", e.Path, output, ErrUnclear)
	case made.Status == "error":
		return fmt.Errorf("%s CreateInstance has made an instance that is in error: %.500q", e.Path, made.Fault)
	}
	return nil
}

// Delete goes by the ID that the cluster's pool lists under a name, because AWS's provider finds nothing by name, and calls that a success.
// Without such an ID it goes by the name, and leaves the rest to a sweep.
func (e Exec) Delete(ctx context.Context, name, _ string) error {
	listing := ctx
	if deadline, limited := ctx.Deadline(); limited { // a listing that hangs must leave time for the deletion
		var cancel context.CancelFunc
		listing, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	instances, _ := e.instances(listing)
	id := name
	for _, listed := range instances {
		isShared := func(other instance) bool {
			return other.Name != name && (other.ID == listed.ID || other.Name == listed.ID)
		}
		if listed.Name == name && listed.ID != "" && !slices.ContainsFunc(instances, isShared) {
			id = listed.ID
		}
	}
	if _, status, err := e.run(ctx, "DeleteInstance", nil, "GARM_INSTANCE_ID="+id); status != statusNotFound {
		return err
	}
	return nil
}

// List returns the names of the machines in the cluster's pool, as keys.
func (e Exec) List(ctx context.Context) (map[string]string, error) {
	instances, err := e.instances(ctx)
	names := map[string]string{}
	for _, listed := range instances {
		names[listed.Name] = ""
	}
	return names, err
}

func (e Exec) instances(ctx context.Context) (instances []instance, err error) {
	output, _, err := e.run(ctx, "ListInstances", nil)
	if len(bytes.TrimSpace(output)) > 0 && json.Unmarshal(output, &instances) != nil {
		return nil, fmt.Errorf("%s ListInstances has printed %.80q, which is not a list of instances; check that it has GARM's interface v0.1.0", e.Path, output)
	}
	return instances, err
}

// What run returns in place of an exit status.
const (
	statusCutShort = -1
	statusNotRun   = -2
)

func (e Exec) run(ctx context.Context, command string, input []byte, variables ...string) (output []byte, status int, err error) {
	config, err := memfile.New("provider.conf", e.Config) // it holds credentials
	if err != nil {
		return nil, statusNotRun, err
	}
	defer config.Close()
	printed, said := excerpt.Head(16<<20), excerpt.Tail(mostSaid)
	program := exec.CommandContext(ctx, e.Path)
	program.Env = append([]string{"GARM_COMMAND=" + command, "GARM_CONTROLLER_ID=" + e.Mark, "GARM_POOL_ID=" + e.Mark, "GARM_PROVIDER_CONFIG_FILE=/proc/self/fd/3", "GARM_INTERFACE_VERSION=v0.1.0"}, variables...)
	program.Dir, program.Stdin, program.Stdout, program.Stderr, program.ExtraFiles = "/", bytes.NewReader(input), printed, said, []*os.File{config}
	program.SysProcAttr, program.WaitDelay = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}, time.Second
	program.Cancel = func() error { return unix.Kill(-program.Process.Pid, unix.SIGKILL) }
	runtime.LockOSThread() // Pdeathsig comes when the thread ends
	defer runtime.UnlockOSThread()
	if err := program.Start(); err != nil {
		return nil, statusNotRun, fmt.Errorf("cannot run the provider: %w; install it on every server", err)
	}
	if err = program.Wait(); err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return printed.Bytes(), 0, nil
	}
	return nil, program.ProcessState.ExitCode(), fmt.Errorf("%s %s: %w", e.Path, command, withWords(cmp.Or(context.Cause(ctx), err), said))
}

// mostSaid is how much of a program's standard error goes into an error.
const mostSaid = 600

func withWords(failure error, said *excerpt.Excerpt) error {
	if words := said.Line(); words != "" {
		return fmt.Errorf("%w: %s", failure, words)
	}
	return failure
}
