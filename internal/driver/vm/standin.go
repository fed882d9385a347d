//go:build linux

package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/coder/websocket"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
)

// StandInSubcommand is the hidden first argument that makes the binary stand in for a command in a VM.
const StandInSubcommand = "internal-stand-in"

// A standIn is a process of the node that has the input, the output, the signals and the end of one in a guest. If it is killed, so is that.
type standIn struct {
	Supervisor string           `json:"supervisor"`
	Dir        string           `json:"dir"`
	Route      string           `json:"route"`
	Start      api.SessionStart `json:"start"`
	Mode       driver.Mode      `json:"mode"`
}

// StandIn carries out the order in a directory, and returns the command's status.
func StandIn(dir string) int {
	s, err := atomicfile.Load[standIn](filepath.Join(dir, orderFile))
	if err != nil {
		fmt.Fprintln(os.Stderr, "hostler:", err)
		return 1
	}
	if s.Mode == driver.Detached {
		_ = os.RemoveAll(dir)
	}
	return s.run(dir)
}

func (s standIn) run(dir string) int {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)
	if s.Mode != driver.Detached {
		go exitWith(os.Getppid())
	}
	end, err := s.carry(context.Background())
	if err != nil {
		end = api.SessionEnd{Code: 1, Error: err.Error()}
	}
	if end.Error != "" && s.Mode == driver.Detached {
		fmt.Fprintf(os.Stderr, "hostler: %.1000s\n", end.Error)
	} else if end.Error != "" {
		noteFailure(dir, end.Error)
	}
	return end.Code & 0xff
}

// exitWith ends this process when another has ended.
func exitWith(pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
	}
	if err == nil {
		os.Exit(1)
	}
}

func windowSize() *api.WindowSize {
	columns, rows, _ := term.GetSize(0)
	return &api.WindowSize{Rows: uint16(rows), Columns: uint16(columns)}
}

func (s standIn) carry(ctx context.Context) (end api.SessionEnd, err error) {
	if s.Mode == driver.Terminal {
		_, _ = term.MakeRaw(0) // the guest's terminal does the editing
		s.Start.Terminal = windowSize()
	}
	guest := newAgent(s.Supervisor, s.Dir)
	if s.Route == "/attach" {
		guest = guest.waiting(api.DefaultVMStartPeriod.Std())
	}
	conn, _, err := websocket.Dial(ctx, "ws://guest"+s.Route, &websocket.DialOptions{HTTPClient: &http.Client{Transport: guest.Transport}}) //nolint:bodyclose // the library has closed it
	if err != nil {
		if silence, ok := errors.AsType[silentError](err); ok {
			err = silence
		}
		return end, err
	}
	conn.SetReadLimit(api.MaxSessionMessage)
	send := func(channel byte, data []byte) {
		_ = conn.Write(ctx, websocket.MessageBinary, append([]byte{channel}, data...)) // reading sees the same fault
	}
	start, _ := json.Marshal(s.Start)
	send(api.ChannelStart, start)
	unanswered := make(chan struct{}, api.StdinWindow)
	go passSignals(send)
	go func() {
		for buffer := make([]byte, 32<<10); ; {
			count, err := os.Stdin.Read(buffer)
			unanswered <- struct{}{}
			if send(api.ChannelStdin, buffer[:count]); err != nil {
				return
			}
		}
	}()
	for {
		_, message, err := conn.Read(ctx)
		if err != nil || len(message) == 0 {
			return end, errors.New("the connection to the VM was lost: it has stopped, rebooted or moved, or the node's supervisor has restarted")
		}
		switch message[0] {
		case api.ChannelStdout:
			_, _ = os.Stdout.Write(message[1:]) // a broken pipe ends this process
		case api.ChannelStderr:
			_, _ = os.Stderr.Write(message[1:])
		case api.ChannelCredit:
			select {
			case <-unanswered:
			default:
			}
		case api.ChannelEnd:
			err = json.Unmarshal(message[1:], &end)
			return end, err
		}
	}
}

func passSignals(send func(channel byte, data []byte)) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGABRT, unix.SIGCONT, unix.SIGTSTP, unix.SIGWINCH, unix.SIGPWR)
	for received := range signals {
		if number, _ := received.(syscall.Signal); number == unix.SIGWINCH && term.IsTerminal(0) {
			size, _ := json.Marshal(windowSize())
			send(api.ChannelResize, size)
		} else {
			send(api.ChannelSignal, []byte(api.SignalName(int(number))))
		}
	}
}
