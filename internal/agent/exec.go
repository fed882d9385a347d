//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/excerpt"
	"github.com/hostler/hostler/internal/session"
)

func (w *worker) endowmentPath() string { return filepath.Join(w.instance.Dir, "endowment.json") }

// endow gives an instance its lease's files and variables. A retry changes nothing, for the holder may be at work.
func (t target) endow(_ http.ResponseWriter, r *http.Request) error {
	var endowment api.Endowment
	if err := json.NewDecoder(r.Body).Decode(&endowment); err != nil {
		return err
	}
	w := t.worker
	w.giving.Lock()
	defer w.giving.Unlock()
	if _, err := os.Stat(w.endowmentPath()); err == nil {
		return nil
	}
	if err := errors.Join(t.requireRunning(), t.requireKept()); err != nil {
		return err
	}
	if len(endowment.Files) > 0 {
		if err := t.driver().Give(r.Context(), w.instance, t.status.PID, endowment.Files); err != nil {
			return api.Problemf(http.StatusConflict, "%v", err)
		}
	}
	return atomicfile.Save(w.endowmentPath(), endowment.Env, atomicfile.SurviveCrash)
}

// command prepares what a client has asked to run, with the variables of the instance's lease below its own.
func (t target) command(r *http.Request, start api.SessionStart, mode driver.Mode) (driver.Command, error) {
	endowed, err := atomicfile.Load[map[string]string](t.worker.endowmentPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return driver.Command{}, err
	}
	env := map[string]string{}
	for _, entry := range r.URL.Query()["env"] {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	maps.Copy(env, endowed)
	maps.Copy(env, start.Env)
	start.Env = env
	return t.driver().Exec(t.worker.instance, t.status.PID, start, mode)
}

func startOf(invocation api.Invocation) api.SessionStart {
	return api.SessionStart{Command: invocation.Command, Env: invocation.Env, User: invocation.User, Workdir: invocation.Workdir}
}

func (t target) exec(w http.ResponseWriter, r *http.Request) error {
	if err := t.requireRunning(); err != nil {
		return err
	}
	s, err := session.Accept(w, r)
	if err != nil {
		return nil // the handshake has answered already
	}
	if len(s.Start.Command) == 0 {
		s.End(session.FailedEnd(errors.New("no command was given")))
		return nil
	}
	command, err := t.command(r, s.Start, driver.ModeOf(s.Start))
	if err != nil {
		s.End(session.FailedEnd(err))
		return nil
	}
	defer command.Remove()
	oomKills := t.worker.group.OOMKills()
	s.End(t.withCause(s.Run(r.Context(), session.ProgramOf(command), nil), oomKills))
	return nil
}

// execWhole runs a command within one request.
func (t target) execWhole(w http.ResponseWriter, r *http.Request) error {
	content, err := io.ReadAll(r.Body) // to its end, or a client that leaves would go unnoticed
	var request api.ExecRequest
	if err := errors.Join(err, json.Unmarshal(content, &request), t.requireRunning()); err != nil {
		return err
	}
	stdout, stderr := excerpt.Head(int(api.MaxExecOutput)), excerpt.Head(int(api.MaxExecOutput))
	var c *session.Child
	oomKills := t.worker.group.OOMKills()
	command, err := t.command(r, startOf(request.Invocation), driver.Attached)
	if err == nil {
		defer command.Remove()
		c, err = session.StartChild(session.ProgramOf(command), nil, stdout, stderr)
	}
	if err != nil {
		return answerJSON(w, api.ExecResult{SessionEnd: session.FailedEnd(err)})
	}
	go c.Feed(request.Stdin)
	ctx := r.Context()
	if request.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, request.Timeout.Std())
		defer cancel()
	}
	end := c.Wait(ctx)
	if end.Code == 128+sigKill && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		end = timedOutEnd(request.Timeout)
	}
	return answerJSON(w, api.ExecResult{SessionEnd: t.withCause(end, oomKills), Stdout: string(stdout.Bytes()), Stderr: string(stderr.Bytes()), Truncated: stdout.Cut() || stderr.Cut()})
}

// withCause says so if a command was killed for want of memory, or because the main process ended under it.
// oomKills is the instance's count from before the command.
func (t target) withCause(end api.SessionEnd, oomKills int64) api.SessionEnd {
	switch {
	case end.Code != 128+sigKill || end.Error != "":
		return end
	case t.worker.group.OOMKills() > oomKills:
		end.Error = "it was killed, because " + t.assignment.Name() + " ran out of memory"
		return end
	case t.status.PID != 0 && !isExiting(t.status.PID):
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
