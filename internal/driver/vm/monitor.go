//go:build linux

package vm

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// A monitor is a connection to QEMU's machine protocol. Events are passed over: state is asked for, so none is missed by an agent that was not there.
type monitor struct {
	ctx   context.Context
	conn  *net.UnixConn
	lines *bufio.Scanner
	undo  func() bool
}

// A refusal is QEMU's answer to a command that it could not carry out.
type refusal struct {
	Description string `json:"desc"`
}

func (r *refusal) Error() string { return fmt.Sprintf("QEMU says: %.300s", r.Description) }

// monitor waits for its turn, since QEMU serves one client on each socket. The connection ends with ctx.
func (h home) monitor(ctx context.Context, socket string) (*monitor, error) {
	conn, err := supervisor.DialIn(h.dir, socket)
	if err != nil {
		return nil, fmt.Errorf("the VM is not running: %w", err)
	}
	m := &monitor{ctx: ctx, conn: conn, lines: bufio.NewScanner(conn), undo: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	m.lines.Buffer(nil, 1<<20)
	for m.lines.Scan() && !bytes.HasPrefix(m.lines.Bytes(), []byte(`{"QMP"`)) {
		continue // what the last client has left unread
	}
	if err := m.do("qmp_capabilities", arguments{}); err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

func (m *monitor) close() {
	m.undo()
	_ = m.conn.Close()
}

// Arguments holds those of all the commands that we use, besides the ones that take a blockNode.
type arguments struct {
	ID           string         `json:"id,omitempty"`
	JobID        string         `json:"job-id,omitempty"`
	Device       string         `json:"device,omitempty"`
	Node         string         `json:"node-name,omitempty"`
	Target       string         `json:"target,omitempty"`
	Sync         string         `json:"sync,omitempty"`
	CopyMode     string         `json:"copy-mode,omitempty"`
	AutoDismiss  *bool          `json:"auto-dismiss,omitempty"`
	Type         string         `json:"type,omitempty"`
	Name         string         `json:"name,omitempty"`
	Writable     bool           `json:"writable,omitempty"`
	Address      *socketAddress `json:"addr,omitempty"`
	FD           string         `json:"fdname,omitempty"`
	Protocol     string         `json:"protocol,omitempty"`
	SkipAuth     bool           `json:"skipauth,omitempty"`
	URI          string         `json:"uri,omitempty"`
	State        string         `json:"state,omitempty"`
	Capabilities []capability   `json:"capabilities,omitempty"`
	Bandwidth    int64          `json:"max-bandwidth,omitempty"`
	Downtime     int64          `json:"downtime-limit,omitempty"`
	Path         string         `json:"path,omitempty"`
	Property     string         `json:"property,omitempty"`
	Flat         bool           `json:"flat,omitempty"`
	Actions      []action       `json:"actions,omitempty"`
}

type capability struct {
	Name string `json:"capability"`
	On   bool   `json:"state"`
}

type action struct {
	Type string    `json:"type"`
	Data arguments `json:"data"`
}

// A socketAddress names a descriptor. Some commands want that name in Data.
type socketAddress struct {
	Type string         `json:"type,omitempty"`
	Name string         `json:"str,omitempty"`
	Data *socketAddress `json:"data,omitempty"`
}

func exchange[In arguments | *blockNode, Out any](m *monitor, command string, in In, passed *os.File) (out Out, err error) {
	encoded, _ := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments In     `json:"arguments"`
	}{command, in})
	var rights []byte
	if passed != nil {
		rights = unix.UnixRights(int(passed.Fd()))
	}
	_, _, err = m.conn.WriteMsgUnix(append(encoded, '\n'), rights, nil)
	for err == nil && m.lines.Scan() {
		var answer struct {
			Return *Out     `json:"return"`
			Error  *refusal `json:"error"`
		}
		if err = json.Unmarshal(m.lines.Bytes(), &answer); answer.Error != nil {
			return out, answer.Error
		} else if answer.Return != nil {
			return *answer.Return, err
		}
	}
	return out, cmp.Or(context.Cause(m.ctx), errExited)
}

func ask[Out any](m *monitor, command string, in arguments) (Out, error) {
	return exchange[arguments, Out](m, command, in, nil)
}

func (m *monitor) do(command string, in arguments) error {
	_, err := ask[json.RawMessage](m, command, in)
	return err
}

func (m *monitor) addNode(node *blockNode) error {
	_, err := exchange[*blockNode, json.RawMessage](m, "blockdev-add", node, nil)
	return err
}

// pass gives QEMU a descriptor under a name, and closes ours.
func (m *monitor) pass(name string, file *os.File) error {
	defer file.Close()
	_, err := exchange[arguments, json.RawMessage](m, "getfd", arguments{FD: name}, file)
	return err
}

// connect gives QEMU one end of a connection under a name, and returns the other.
func (m *monitor) connect(name string) (net.Conn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), name)
	defer ours.Close()
	if err := m.pass(name, os.NewFile(uintptr(pair[1]), name)); err != nil {
		return nil, err
	}
	return net.FileConn(ours)
}

// A status is the state of the machine, of a migration or of a job.
type status struct {
	ID        string `json:"id"`
	Status    string `json:"status"`
	Error     string `json:"error"`
	ErrorDesc string `json:"error-desc"`
}

// poll asks until done says so, at first often.
func poll[Out any](m *monitor, command string, longest time.Duration, done func(Out) (bool, error)) error {
	for pause := time.Millisecond; ; pause = min(pause+pause/4, longest) {
		answer, err := ask[Out](m, command, arguments{})
		if err != nil {
			return err
		}
		if finished, err := done(answer); finished || err != nil {
			return err
		}
		wake.Sleep(m.ctx, pause)
	}
}

// awaitMigration polls closely, for the VM stands still from when it gets there.
func (m *monitor) awaitMigration(wanted string) error {
	return poll(m, "query-migrate", 3*time.Millisecond, func(s status) (bool, error) {
		if s.Status == "failed" || s.Status == "cancelled" {
			return false, &refusal{cmp.Or(s.ErrorDesc, "the transfer of memory has "+s.Status)}
		}
		return s.Status == wanted, nil
	})
}

// awaitJobs returns once all jobs have a status, or one has failed.
func (m *monitor) awaitJobs(wanted string) error {
	return poll(m, "query-jobs", 100*time.Millisecond, func(jobs []status) (bool, error) {
		all := true
		for _, job := range jobs {
			if all = all && job.Status == wanted; job.Error != "" {
				return false, &refusal{"copying a disk has failed: " + job.Error}
			}
		}
		return all, nil
	})
}

func (m *monitor) enable(names ...string) error {
	var capabilities []capability
	for _, name := range names {
		capabilities = append(capabilities, capability{name, true})
	}
	return cmp.Or(m.do("migrate-set-capabilities", arguments{Capabilities: capabilities}), m.do("migrate-set-parameters", arguments{Bandwidth: 1 << 40, Downtime: 50}))
}
