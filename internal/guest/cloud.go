//go:build linux

package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/driver"
)

const (
	// begunFile keeps an agent that is started again from doing twice what belongs to a boot.
	begunFile = "/run/hostler/begun"
	// ownerFile says which VM a disk was last booted as.
	ownerFile = "/var/lib/hostler-agent/machine"
)

// Agent runs in a cloud image, where cloud-init starts it. It returns only if it cannot work.
func Agent() int {
	a := newAgent(false)
	var err error
	if a.plan, err = readPlan(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	if begun, err := os.OpenFile(begunFile, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = begun.Close()
		a.begin()
	}
	a.serve()
	return 1
}

func (a *agent) begin() {
	// A disk that comes from a snapshot has the other VM's machine ID.
	if owner, err := os.ReadFile(ownerFile); err == nil && string(owner) != a.plan.Identity.Machine {
		_ = setMachineID(a.plan.Identity.Machine, false)
	}
	_ = claimDisk(a.plan.Identity.Machine)
	_ = reseed(a.plan.Identity.Seed)
	user, _ := driver.Root("/").User(a.plan.User)
	failure := errors.Join(driver.WriteAll(context.Background(), driver.Tree{Root: "/", User: user}, a.plan.Files), a.mountCredentials())
	if failure != nil {
		tell("hostler: " + failure.Error())
	}
	if len(a.plan.Args) == 0 {
		go a.giveCredentialsLate()
		return
	}
	go func() {
		outcome := Outcome{Code: 1}
		if faults := awaitCloudInit(); faults != "" && !a.plan.Attached {
			tell("hostler: cloud-init has failed: " + faults)
		} else if failure == nil || a.plan.Attached {
			a.giveCredentialsLate()
			outcome = a.runProgram()
		}
		unix.Sync()
		writeOutcome(outcome)
		if exec.Command("poweroff").Run() != nil {
			_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
		}
	}()
}

func claimDisk(machine string) error {
	return driver.Tree{Root: "/"}.Write(context.Background(), strings.NewReader(machine), ownerFile, nil)
}

// tell puts a line into the instance's log.
func tell(line string) {
	if port, err := openPort(StderrPort); err == nil {
		defer port.Close()
		fmt.Fprintln(port, line)
	}
}

// awaitCloudInit returns its errors once it has finished.
func awaitCloudInit() string {
	if _, err := os.Stat("/run/cloud-init"); err != nil {
		return "" // something else has started the agent
	}
	for ; ; time.Sleep(200 * time.Millisecond) {
		var result struct{ V1 struct{ Errors []string } }
		if content, _ := os.ReadFile("/run/cloud-init/result.json"); json.Unmarshal(content, &result) == nil {
			return strings.Join(result.V1.Errors, "; ")
		}
	}
}
