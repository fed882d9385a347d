//go:build linux

// Package ceph runs Ceph's own programs on a node, which keeps the binary free of cgo.
package ceph

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/memfile"
)

// A Cluster runs programs against one.
type Cluster link.CephAccess

// Installed reports whether the node has the commands.
func Installed() bool { return has("ceph") && has("rbd") }

func has(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// configPath is where each program finds its configuration, which holds the key and so is only in memory.
const configPath = "/proc/self/fd/3"

// command returns one that reads none of the node's own configuration, and writes nothing there. The caller closes its extra file.
func (c Cluster) command(ctx context.Context, settings []string, args ...string) (*exec.Cmd, error) {
	config, err := memfile.New("ceph.conf", []byte(strings.Join(slices.Concat([]string{
		"[global]", "fsid = " + c.FSID, "mon_host = " + strings.Join(c.Monitors, " "), "key = " + c.Key, "keyring = /dev/null",
		"client_mount_timeout = 5", `log_file = ""`, `admin_socket = ""`,
	}, settings, []string{""}), "\n")))
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C.UTF-8", "TZ=UTC", "CEPH_CONF=" + configPath, "CEPH_ARGS=--id " + c.User}
	command.Dir, command.ExtraFiles, command.WaitDelay = "/", []*os.File{config}, time.Second
	return command, nil
}

// Run returns the output of a command line. Its error is a *link.CephFault if the program has failed.
func (c Cluster) Run(ctx context.Context, args ...string) ([]byte, error) {
	// Without these, a command waits for ever for monitors and OSDs that have gone.
	command, err := c.command(ctx, []string{"rados_mon_op_timeout = 10", "rados_osd_op_timeout = 30"}, args...)
	if err != nil {
		return nil, err
	}
	defer command.ExtraFiles[0].Close()
	var said bytes.Buffer
	command.Stderr, command.SysProcAttr = &said, &syscall.SysProcAttr{Setpgid: true}
	output, err := command.Output()
	if err != nil {
		return output, faultOf(args[0], cmp.Or(context.Cause(ctx), err), said.String())
	}
	if slices.Contains(args, "--format") {
		output = mended(output)
	}
	return output, nil
}

// notANumber matches a string too, so that none is taken for what it holds.
var notANumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?\b(?:inf|nan)\b`)

// mended puts null for the bare inf and nan that are no JSON. Ceph 18 has them in the OSD map, as a pool's score.
func mended(output []byte) []byte {
	if json.Valid(output) {
		return output
	}
	return notANumber.ReplaceAllFunc(output, func(found []byte) []byte {
		if found[0] == '"' {
			return found
		}
		return []byte("null")
	})
}

// Ask is Run for a command whose output is JSON.
func Ask[T any](ctx context.Context, c Cluster, args ...string) (value T, err error) {
	output, err := c.Run(ctx, append(args, "--format", "json")...)
	if err == nil && len(bytes.TrimSpace(output)) > 0 { // rbd prints nothing for some empty lists
		err = json.Unmarshal(output, &value)
	}
	return value, err
}

// chatter matches the lines of Ceph's log and of a progress bar, which come before what a command has to say.
var chatter = regexp.MustCompile(`(?m)^(\d{4}-\d\d-\d\dT\S+ .*|.*% complete\.\.\..*)$`)

var keyRefused = regexp.MustCompile(`handle_auth_bad_method.*`)

func faultOf(program string, err error, said string) *link.CephFault {
	message := strings.Join(strings.Fields(chatter.ReplaceAllString(said, "")), " ")
	exit, ran := errors.AsType[*exec.ExitError](err)
	if !ran {
		return &link.CephFault{Message: fmt.Sprintf("%s: %v", program, err), Unreached: true}
	}
	fault := &link.CephFault{Message: fmt.Sprintf("%.1000s", cmp.Or(message, strings.TrimSpace(said), program+": "+err.Error())), Errno: syscall.Errno(max(exit.ExitCode(), 0))}
	// While one address of a monitor is silent, a client that the others have refused goes on trying, and says so only in its log.
	if refusal := keyRefused.FindString(said); refusal != "" && strings.Contains(said, "authenticate timed out") {
		return &link.CephFault{Message: "permission denied, for the key or the user is wrong: " + refusal, Errno: unix.EACCES}
	}
	fault.Unreached = !exit.Exited() || fault.Errno == unix.ETIMEDOUT || strings.Contains(said, "timed out") || strings.Contains(said, "couldn't connect")
	// Neither a missing route nor a broken installation is Ceph's answer, and another node may have none of them.
	if strings.Contains(said, "error connecting to the cluster") && !strings.Contains(said, "permission") || strings.Contains(said, "Traceback (most recent") {
		fault.Unreached = true
	}
	return fault
}
