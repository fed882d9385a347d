//go:build linux

package agent

import (
	"context"
	"maps"
	"net/http"
	"reflect"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/buildinfo"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/wake"
)

// keepLink holds a link to the leader until ctx ends. Instances are supervised with or without one.
func (a *Agent) keepLink(ctx context.Context) {
	const shortest, longest = 50 * time.Millisecond, 2 * time.Second
	for pause := shortest; ; pause = min(2*pause, longest) {
		began := time.Now()
		err := a.serveLink(ctx)
		if time.Since(began) > longest {
			pause = shortest
		}
		if !wake.Sleep(ctx, pause) {
			return
		}
		a.config.Log.Warn("lost the link to the server; trying again", "error", err)
	}
}

func (a *Agent) serveLink(ctx context.Context) error {
	machine, err := a.describeMachine()
	if err != nil {
		return err
	}
	conn, err := a.config.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Send(link.Report{Machine: &machine}); err != nil {
		return err
	}
	group, linkCtx := errgroup.WithContext(ctx)
	requests := &http.Server{Handler: a.routes(linkCtx), ReadHeaderTimeout: time.Minute}
	context.AfterFunc(linkCtx, conn.Close)
	group.Go(func() error {
		for first := true; ; first = false {
			delta, err := conn.Receive()
			if err != nil {
				return err
			}
			if a.receive(ctx, delta); first {
				group.Go(func() error { return requests.Serve(conn.Streams()) })
				group.Go(func() error { return a.report(linkCtx, conn) })
			}
		}
	})
	return group.Wait()
}

// report sends one complete report, and from then on what changes.
func (a *Agent) report(ctx context.Context, conn *link.AgentConn) error {
	if err := a.awaitNetwork(ctx); ctx.Err() != nil {
		return err
	}
	report := link.Report{Complete: true}
	if err := a.await(ctx, func() bool {
		for id := range a.desired.Assignments {
			if _, known := a.statuses[id]; !known {
				return false
			}
		}
		report.Instances, report.Network = maps.Clone(a.statuses), new(a.net.status)
		clear(a.unreported)
		return true
	}); err != nil {
		return err
	}
	for sent := *report.Network; ; {
		if report.Network != nil || len(report.Instances) > 0 {
			if err := conn.Send(report); err != nil {
				return err
			}
		}
		select {
		case <-a.reportBell:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		report = link.Report{Instances: map[string]link.Status{}}
		a.mu.Lock()
		for id := range a.unreported {
			report.Instances[id] = a.statuses[id]
		}
		clear(a.unreported)
		if !reflect.DeepEqual(sent, a.net.status) {
			sent, report.Network = a.net.status, new(a.net.status)
		}
		a.mu.Unlock()
	}
}

func (a *Agent) describeMachine() (link.Machine, error) {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return link.Machine{}, err
	}
	routes, err := network.Routes()
	return link.Machine{
		Version: buildinfo.Get().Version, Architecture: runtime.GOARCH, Labels: a.config.Labels, Routes: routes,
		MilliCPU: int64(runtime.NumCPU()) * 1000, Memory: int64(system.Totalram) * int64(system.Unit),
	}, err
}

// maxLaunches keeps the cores busy through a launch's waits, without starting hundreds of runtimes at once.
func maxLaunches() int { return 4 * runtime.NumCPU() }
