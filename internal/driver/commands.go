//go:build linux

package driver

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// EndCommands kills and removes the commands that an earlier agent left in the instance, other than its main process.
func (i Instance) EndCommands(main int) {
	entries, _ := os.ReadDir(i.Dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "command") {
			continue
		}
		command := Command{Dir: filepath.Join(i.Dir, entry.Name())}
		content, _ := os.ReadFile(command.PIDFile())
		if pid, _ := strconv.Atoi(string(content)); pid != main && slices.Contains(i.Cgroup.Processes(), pid) {
			_ = unix.Kill(-pid, unix.SIGKILL)
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		command.Remove()
	}
}
