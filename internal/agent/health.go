//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/excerpt"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/session"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// check runs a health check until ctx ends, or reports true once the instance should be restarted.
func (w *worker) check(ctx context.Context, health api.Health, process supervisor.Process, ready bool, report func(bool, string)) bool {
	passed, misses, told, began := ready, 0, time.Now(), time.Now()
	if boot := w.currentBoot(); boot.Resets > 0 {
		process.Started = boot.Since
	}
	for {
		// Until it passes it is checked often, so that an apply does not wait out an interval.
		pause := health.Interval.Std()
		if !passed {
			pause = min(pause, max(time.Since(began)/5, 5*time.Millisecond))
		}
		if !wake.Sleep(ctx, pause) {
			return false
		}
		err := w.probe(ctx, health, process.PID)
		if ctx.Err() != nil {
			return false
		}
		if err == nil {
			if passed, misses = true, 0; !ready {
				ready = true
				report(true, "")
			}
			continue
		}
		misses++
		switch reason := "its health check fails: " + err.Error(); {
		case passed && misses == health.Retries, !passed && time.Since(process.Started) > health.StartPeriod.Std():
			if !passed {
				reason = "its health check has not passed within its start_period of " + health.StartPeriod.String() + ": " + err.Error()
			}
			passed, ready, misses, w.failing = true, false, health.Retries, true
			if report(false, reason); health.Restart {
				return true
			}
		case !passed && !told.IsZero() && time.Since(told) > time.Second/2:
			told = time.Time{}
			report(false, "its health check has not passed yet: "+err.Error())
		}
	}
}

// stopUnhealthy ends the process without marking its exit as ours, so that the restart policy judges it.
func (w *worker) stopUnhealthy(alive context.Context) {
	if machine := w.machine(); machine != nil {
		signal := w.record.StopSignal
		go w.guarded(func() { machine.Shutdown(alive, w.instance, signal) })()
	} else {
		_ = w.agent.supervisor.Signal(alive, w.supervised(), w.record.StopSignal)
	}
	if wake.Sleep(alive, w.record.StopGrace.Std()) {
		_ = w.agent.supervisor.Signal(alive, w.supervised(), sigKill)
	}
}

func (w *worker) probe(ctx context.Context, health api.Health, pid int) error {
	ctx, cancel := context.WithTimeout(ctx, health.Timeout.Std())
	defer cancel()
	var err error
	switch {
	case health.HTTP != "":
		err = w.probeHTTP(ctx, w.checkedAt(), uint16(health.Port), health.HTTP)
	case health.TCP != 0:
		var conn net.Conn
		if conn, err = w.dial(ctx, w.checkedAt(), uint16(health.TCP)); err == nil {
			_ = conn.Close()
		}
	case health.Console != "":
		err = w.probeConsole(health.Console)
	default:
		err = w.probeExec(ctx, health.Exec, pid)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer within %s", health.Timeout)
	}
	return err
}

// dial connects from where no traffic rule applies: the instance's own namespace, or for a machine its gateway.
func (w *worker) dial(ctx context.Context, to network.Attachment, port uint16) (conn net.Conn, err error) {
	if w.onHostNetwork() {
		return w.agent.dialNode(ctx, port)
	}
	if to.Bridged {
		return w.agent.host.Dial(ctx, to, port)
	}
	err = namespace.InNet(w.instance.Network, func() (err error) {
		conn, err = (&net.Dialer{}).DialContext(ctx, "tcp", netip.AddrPortFrom(to.Address, port).String())
		return err
	})
	return conn, err
}

func (w *worker) probeHTTP(ctx context.Context, to network.Attachment, port uint16, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+netip.AddrPortFrom(to.Address, port).String()+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "hostler-health")
	transport := &http.Transport{
		DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return w.dial(ctx, to, port) },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // servers log an error if the client leaves early
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("GET %s answered %d", path, response.StatusCode)
	}
	return nil
}

func (w *worker) probeExec(ctx context.Context, args []string, pid int) error {
	output := excerpt.Tail(200)
	end, err := w.execute(ctx, args, pid, output, output)
	if err == nil && end.Code != 0 {
		return errors.New(cmp.Or(end.Error, strings.TrimSuffix(fmt.Sprintf("%s exited with code %d: %s", args[0], end.Code, output.LastLine()), ": ")))
	}
	return err
}

// execute runs a command of the template's beside the main process, with no input.
func (w *worker) execute(ctx context.Context, args []string, pid int, stdout, stderr io.Writer) (api.SessionEnd, error) {
	command, err := w.agent.drivers[w.record.Kind].Exec(w.instance, pid, api.SessionStart{Command: args}, driver.Attached)
	if err != nil {
		return api.SessionEnd{}, err
	}
	defer command.Remove()
	child, err := session.StartChild(session.ProgramOf(command), nil, stdout, stderr)
	if err != nil {
		return api.SessionEnd{}, err
	}
	child.CloseInput()
	return child.Wait(ctx), nil
}
