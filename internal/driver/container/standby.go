//go:build linux

package container

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
)

// Standby implements driver.Anticipator. The runtime takes tens of milliseconds to enter a container, mostly to
// compile the seccomp profile, so the image's own shell is put there ahead of time. Its argument is a line break.
func (d Driver) Standby(instance driver.Instance, pid int) (driver.Command, error) {
	shell := []string{"/bin/sh", "-c", `IFS= read -r hostler_line && eval "$hostler_line"`, "sh", "\n"}
	return d.Exec(instance, pid, api.SessionStart{Command: shell}, driver.Detached)
}

// longestLine keeps the shell, which reads byte by byte, quicker than the runtime.
const longestLine = 16 << 10

var (
	plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// shellsOwn matches the variables that some shell sets, acts on or refuses to change.
	shellsOwn = regexp.MustCompile(`^(_|BASH.*|SHELLOPTS|SHLVL|IFS|OPTIND|OPTERR|PS[124]|(OLD)?PWD|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO|EPOCH.*|HISTCMD|FUNCNAME|DIRSTACK|hostler_line)$`)
)

// standbyLine returns the line that turns the standby into a process, or "" if the outcome could differ from the runtime's.
func standbyLine(root driver.Root, process *specs.Process, request api.SessionStart) string {
	for _, entry := range process.Env {
		if name, _, _ := strings.Cut(entry, "="); !plainName.MatchString(name) || shellsOwn.MatchString(name) {
			return ""
		}
	}
	if request.User != "" || strings.HasPrefix(process.Args[0], "-") || !strings.HasPrefix(process.Cwd, "/") || !root.IsDir(process.Cwd) {
		return ""
	}
	line := "cd -P " + quoted(process.Cwd) + " || exit 126; unset PWD OLDPWD SHLVL;"
	for _, name := range slices.Sorted(maps.Keys(request.Env)) {
		line += " export " + quoted(name+"="+request.Env[name]) + " 2>/dev/null;"
	}
	line += " exec"
	for _, arg := range process.Args {
		line += " " + quoted(arg)
	}
	if len(line) > longestLine || strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
		return ""
	}
	return line
}

var quoting = strings.NewReplacer(`'`, `'\''`, "\n", `'"$1"'`)

func quoted(text string) string { return "'" + quoting.Replace(text) + "'" }
