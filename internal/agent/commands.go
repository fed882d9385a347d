//go:build linux

package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/logs"
	"github.com/hostler/hostler/internal/session"
	"github.com/hostler/hostler/internal/spool"
	"github.com/hostler/hostler/internal/supervisor"
)

// A keptCommand is the record of a command that the supervisor runs, so that it outlives its client and the agent.
type keptCommand struct {
	Name    string    `json:"name"`
	Command []string  `json:"command"`
	Asked   time.Time `json:"asked"`
	// Digest tells a retry from another command under the same name.
	Digest   string       `json:"digest"`
	Lossless bool         `json:"lossless,omitempty"`
	Timeout  api.Duration `json:"timeout,omitempty"`
	// OOMKills is the instance's count from before the command.
	OOMKills int64 `json:"oom_kills,omitempty"`
	// Unstarted says why it has had no process.
	Unstarted *api.SessionEnd `json:"unstarted,omitempty"`
}

func (w *worker) keptDir() string { return filepath.Join(w.instance.Dir, "kept") }

func (w *worker) kept(name string) supervisor.Instance {
	return supervisor.Instance{Dir: filepath.Join(w.keptDir(), name)}
}

func (w *worker) keptPath(name string) string { return filepath.Join(w.kept(name).Dir, recordFile) }

func (w *worker) keptNames() (names []string) {
	entries, _ := os.ReadDir(w.keptDir())
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// forgetCommand kills a command if it runs, and removes all that is kept of it.
func (w *worker) forgetCommand(ctx context.Context, name string) error {
	err := w.agent.supervisor.Signal(ctx, w.kept(name), sigKill)
	if err == nil {
		_, err = w.agent.supervisor.Wait(ctx, w.kept(name))
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(w.kept(name).Dir)
}

// withCommand adapts a handler of the command that a request names.
func withCommand(handler func(target, keptCommand, http.ResponseWriter, *http.Request) error) func(target, http.ResponseWriter, *http.Request) error {
	return func(t target, w http.ResponseWriter, r *http.Request) error {
		t.worker.giving.Lock() // so that one which is being started is found running
		record, err := atomicfile.Load[keptCommand](t.worker.keptPath(r.PathValue("name")))
		t.worker.giving.Unlock()
		if err != nil {
			return api.Problemf(http.StatusNotFound, "%s has no command %q; a GET of its commands lists those that are kept", t.assignment.Name(), r.PathValue("name"))
		}
		return handler(t, record, w, r)
	}
}

// endOf returns how a command has ended, or nil if it runs.
func (t target) endOf(record keptCommand, process supervisor.Process) *api.SessionEnd {
	switch {
	case process.Running():
		return nil
	case process.PID == 0:
		return cmp.Or(record.Unstarted, &api.SessionEnd{Code: 1, Error: "its start was cut short by a restart of `hostler up`"})
	case process.TimedOut:
		return new(timedOutEnd(record.Timeout))
	case process.Exit.Code < 0:
		return &api.SessionEnd{Code: 1, Error: "its exit status is not known, because its node or the node's supervisor has restarted"}
	}
	return new(t.withCause(api.SessionEnd{Code: process.Exit.Code}, record.OOMKills))
}

func timedOutEnd(timeout api.Duration) api.SessionEnd {
	return api.SessionEnd{Code: api.TimedOutStatus, Error: "timed out after " + timeout.String()}
}

func (t target) describeCommand(ctx context.Context, record keptCommand) (api.Command, error) {
	process, err := t.worker.agent.supervisor.AwaitOutput(ctx, t.worker.kept(record.Name), 0, -1)
	return api.Command{Name: record.Name, Command: record.Command, Started: record.Asked, Output: process.Output, End: t.endOf(record, process)}, err
}

// commands returns the instance's commands, oldest first. The caller holds giving.
func (t target) commands(ctx context.Context) ([]api.Command, error) {
	commands := []api.Command{}
	for _, name := range t.worker.keptNames() {
		if record, err := atomicfile.Load[keptCommand](t.worker.keptPath(name)); err == nil {
			command, err := t.describeCommand(ctx, record)
			if err != nil {
				return nil, err
			}
			commands = append(commands, command)
		}
	}
	slices.SortFunc(commands, func(a, b api.Command) int { return a.Started.Compare(b.Started) })
	return commands, nil
}

func (t target) listCommands(w http.ResponseWriter, r *http.Request) error {
	t.worker.giving.Lock()
	commands, err := t.commands(r.Context())
	t.worker.giving.Unlock()
	if err != nil {
		return err
	}
	return answerJSON(w, api.Page[api.Command]{Items: commands})
}

func (t target) showCommand(record keptCommand, w http.ResponseWriter, r *http.Request) error {
	command, err := t.describeCommand(r.Context(), record)
	if err != nil {
		return err
	}
	return answerJSON(w, command)
}

func (t target) startCommand(w http.ResponseWriter, r *http.Request) error {
	content, err := io.ReadAll(r.Body)
	var spec api.CommandSpec
	if err = cmp.Or(err, json.Unmarshal(content, &spec)); err != nil {
		return err
	}
	record := keptCommand{
		Name: spec.Name, Command: spec.Command, Asked: time.Now().UTC(), Digest: fmt.Sprintf("%x", sha256.Sum256(content)),
		Lossless: spec.Lossless, Timeout: spec.Timeout, OOMKills: t.worker.group.OOMKills(),
	}
	// A start that has begun is seen through, so that a retry finds it.
	if record, err = t.startOnce(r.WithContext(context.WithoutCancel(r.Context())), spec, record); err != nil {
		return err
	}
	return t.showCommand(record, w, r)
}

func (t target) startOnce(r *http.Request, spec api.CommandSpec, record keptCommand) (keptCommand, error) {
	w, place := t.worker, t.worker.kept(spec.Name)
	w.giving.Lock()
	defer w.giving.Unlock()
	if earlier, err := atomicfile.Load[keptCommand](w.keptPath(spec.Name)); err == nil {
		if earlier.Digest != record.Digest {
			return record, api.Problemf(http.StatusConflict, "%s has another command named %q; remove that, or pick another name", t.assignment.Name(), spec.Name)
		}
		if process, err := w.agent.supervisor.Inspect(r.Context(), place); err != nil || process.PID != 0 || earlier.Unstarted != nil {
			return earlier, err
		}
	}
	if err := cmp.Or(t.requireRunning(), t.requireKept()); err != nil {
		return record, err
	}
	if err := t.makeRoom(r.Context()); err != nil {
		return record, err
	}
	if err := cmp.Or(os.MkdirAll(place.Dir, 0o700), atomicfile.Save(w.keptPath(spec.Name), record, atomicfile.SurviveCrash)); err != nil {
		return record, w.nameFullDisk(err)
	}
	command, err := t.command(r, startOf(spec.Invocation), driver.Detached)
	if err != nil {
		record.Unstarted = new(session.FailedEnd(err))
	} else {
		defer command.Remove()
		place.Command = &supervisor.Command{Input: spec.Input, Lossless: spec.Lossless, Timeout: spec.Timeout.Std(), Line: command.Line, Standby: w.standbyDir()}
		if _, err = w.agent.supervisor.Start(r.Context(), place, command.Args, command.PIDFile(), nil); err == nil {
			return record, nil
		}
		record.Unstarted = &api.SessionEnd{Code: 126, Error: cmp.Or(command.Failure(), err.Error())}
	}
	return record, atomicfile.Save(w.keptPath(spec.Name), record, atomicfile.SurviveCrash)
}

// makeRoom forgets the oldest command that has ended, if there are as many as can be kept.
func (t target) makeRoom(ctx context.Context) error {
	if len(t.worker.keptNames()) < api.MaxCommands {
		return nil
	}
	commands, err := t.commands(ctx)
	if err != nil || len(commands) < api.MaxCommands {
		return err
	}
	at := slices.IndexFunc(commands, func(command api.Command) bool { return command.End != nil })
	if at < 0 {
		return api.Problemf(http.StatusConflict, "%s runs %d commands, which is the limit; wait for one, or remove it", t.assignment.Name(), api.MaxCommands)
	}
	return t.worker.forgetCommand(ctx, commands[at].Name)
}

// followCommand sends output until the command has ended. For a lossless one it stops after a window,
// for only the offset of the client's next request proves that this much has arrived.
func (t target) followCommand(record keptCommand, w http.ResponseWriter, r *http.Request) error {
	taken, _ := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	place, next, lines := t.worker.kept(record.Name), taken, json.NewEncoder(w)
	reader := spool.NewReader(place.Dir, taken)
	lines.SetEscapeHTML(false)
	w.Header().Set("Content-Type", "application/x-ndjson")
	for awaited := int64(-1); !record.Lossless || next-taken < int64(api.OutputWindow); {
		process, err := t.worker.agent.supervisor.AwaitOutput(r.Context(), place, taken, awaited)
		if err == nil {
			err = reader.Drain(func(piece spool.Piece) error {
				output := api.NewOutput(map[logs.Stream]string{logs.Stdout: "stdout", logs.Stderr: "stderr"}[logs.Stream(piece.Stream)], piece.Data, piece.Next())
				output.Skipped, next = piece.Offset-next, piece.Next()
				return lines.Encode(output)
			})
		}
		if err != nil {
			panic(http.ErrAbortHandler) // the client asks again
		}
		last := api.Output{Next: max(next, process.Output), Skipped: max(process.Output-next, 0), End: t.endOf(record, process)}
		if last.End != nil && process.PID == 0 && record.Unstarted == nil && awaited >= 0 {
			last.End = &api.SessionEnd{Code: 128 + sigKill, Error: "the command or its instance has been removed"}
		}
		if last.End != nil || last.Skipped > 0 {
			_ = lines.Encode(last) // a client that has gone shows in the next wait
		}
		if next, awaited = last.Next, last.Next; last.End != nil {
			break
		}
		_ = http.NewResponseController(w).Flush()
	}
	return nil
}

func (t target) feedCommand(record keptCommand, w http.ResponseWriter, r *http.Request) (err error) {
	piece := supervisor.Input{Close: r.URL.Query().Get("close") == "true"}
	piece.Offset, _ = strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	if piece.Data, err = io.ReadAll(io.LimitReader(r.Body, int64(api.MaxInputPiece)+1)); err != nil {
		return err
	}
	if len(piece.Data) > int(api.MaxInputPiece) {
		return api.Problemf(http.StatusRequestEntityTooLarge, "the input is over the limit of 1 MiB for one request; send it in pieces")
	}
	if err := t.worker.agent.supervisor.Feed(r.Context(), t.worker.kept(record.Name), piece); err != nil {
		return api.Problemf(http.StatusConflict, "the command %s: %v", record.Name, err)
	}
	return answerNothing(w, nil)
}

func (t target) signalCommand(record keptCommand, w http.ResponseWriter, r *http.Request) error {
	signal, _ := strconv.Atoi(r.URL.Query().Get("signal"))
	return answerNothing(w, t.worker.agent.supervisor.Signal(r.Context(), t.worker.kept(record.Name), signal))
}

func (t target) removeCommand(record keptCommand, w http.ResponseWriter, r *http.Request) error {
	t.worker.giving.Lock()
	defer t.worker.giving.Unlock()
	return answerNothing(w, t.worker.forgetCommand(r.Context(), record.Name))
}
