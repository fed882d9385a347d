//go:build linux

package agent

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

// withCause says so if a command was killed because the main process ended under it.
func (t target) withCause(end api.SessionEnd) api.SessionEnd {
	if end.Code != 128+sigKill || end.Error != "" || t.status.PID != 0 && !isExiting(t.status.PID) {
		return end
	}
	// The kernel ends a container's other processes first, so the main one's status is still on its way.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	how := "ended"
	if main, err := t.worker.agent.supervisor.Wait(ctx, t.worker.supervised()); err == nil && main.Exit != nil {
		how = strings.Replace(main.Exit.String(), "killed", "was killed", 1)
	}
	end.Error = "it was killed, because the main process of " + t.assignment.Name() + " " + how
	return end
}

// isExiting reports whether a process has gone, or has begun to.
func isExiting(pid int) bool {
	const flagsField, exiting = 6, 0x4 // counted from after the name; PF_EXITING
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:]))
	if len(fields) <= flagsField {
		return true
	}
	flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
	return flags&exiting != 0
}
