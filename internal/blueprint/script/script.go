// Package script runs JavaScript and TypeScript blueprints.
//
// A script runs in a child process, because only a process can be stopped in the midst of
// one huge allocation or one slow regular expression.
package script

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// Subcommand is the one argument with which the binary starts itself to call Serve.
const Subcommand = "internal-script"

type limits struct {
	Time   time.Duration
	Memory api.Size
}

var defaultLimits = limits{Time: 5 * time.Second, Memory: 256 * api.MiB}

func (l limits) tooSlow() string {
	return fmt.Sprintf("the script was stopped at its time limit of %s; look for an endless loop or a slow regular expression", l.Time)
}

func (l limits) tooLarge() string {
	return fmt.Sprintf("the script was stopped at its memory limit of %s; look for an endless loop or a value that keeps growing", l.Memory)
}

const tooDeep = "the script was stopped because its calls are nested too deeply; look for endless recursion"

// A request is what the child is asked to run.
type request struct {
	Path   string
	Vars   map[string]string
	Limits limits
}

// start returns the place that is blamed for lack of a better one.
func (r request) start() blueprint.Origin { return blueprint.Origin{File: r.Path, Line: 1, Column: 1} }

// An answer holds either Faults, or a Document with an origin for each line.
type answer struct {
	Document []byte
	Origins  []blueprint.Origin
	Faults   blueprint.Errors
	// Unset tells of the variables that were read and not given, which may be the cause of a fault.
	Unset blueprint.Errors
	Notes []string
}

// Is reports whether a file is named like a script.
func Is(path string) bool {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".js", ".mjs", ".ts", ".mts":
		return true
	}
	return false
}

// Load runs the script at path, and reads what it exports as blueprint.Load would read JSON.
// Warnings, and what the script logs, go to note a line at a time.
func Load(path string, vars map[string]string, note func(format string, args ...any)) (blueprint.File, error) {
	if _, err := os.Stat(path); err != nil {
		return blueprint.File{}, err
	}
	result, err := ask(request{Path: path, Vars: vars, Limits: defaultLimits})
	if err != nil {
		return blueprint.File{}, err
	}
	for _, line := range result.Notes {
		note("%s", line)
	}
	if result.Faults != nil {
		return blueprint.File{}, append(result.Faults, result.Unset...)
	}
	file, err := blueprint.ReadGenerated(result.Document, result.Origins, filepath.Dir(path))
	if faults, ok := errors.AsType[blueprint.Errors](err); ok {
		err = slices.Concat(faults, result.Unset)
	}
	return file, err
}

func ask(r request) (result answer, err error) {
	self, err := os.Executable()
	if err != nil {
		return result, err
	}
	input, err := json.Marshal(r)
	if err != nil {
		return result, err
	}
	// The child keeps its own time, so that it can name the line. This is for when it cannot.
	ctx, cancel := context.WithTimeout(context.Background(), r.Limits.Time+10*time.Second)
	defer cancel()
	var complaint strings.Builder
	child := exec.CommandContext(ctx, self, Subcommand)
	child.Env, child.Stdin, child.Stderr = []string{}, bytes.NewReader(input), &complaint
	output, err := child.Output()
	if err == nil {
		return result, json.Unmarshal(output, &result)
	}
	var cause string
	switch text := complaint.String(); {
	case ctx.Err() != nil:
		cause = r.Limits.tooSlow()
	case strings.Contains(text, "stack overflow"):
		cause = tooDeep
	case strings.Contains(text, "out of memory"), strings.Contains(text, "cannot allocate memory"),
		strings.HasPrefix(text, "SIGSEGV"): // Go's collector does not check whether the kernel has refused it memory
		cause = r.Limits.tooLarge()
	default:
		first, _, _ := strings.Cut(text, "\n")
		return result, fmt.Errorf("cannot run %s: %w: %s", r.Path, err, first)
	}
	return answer{Faults: blueprint.Errors{r.start().Fault("%s", cause)}}, nil
}
