package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

// A nodeLink is a connected agent.
type nodeLink struct {
	name string
	conn *link.ServerConn
	// transport sends each HTTP request to the agent on a stream of its own.
	transport *http.Transport
	// ended is closed once the link's end has been recorded.
	ended chan struct{}
}

func (l *Leader) serveLink(name string, raw net.Conn) {
	conn, err := link.Accept(raw)
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(l.term, conn.Close)()
	hello, err := conn.Receive()
	if err != nil || hello.Machine == nil {
		return
	}
	node := &nodeLink{name: name, conn: conn, ended: make(chan struct{}), transport: &http.Transport{
		DisableKeepAlives: true, DisableCompression: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn.Open() },
	}}
	defer l.admit(node)()
	if err = l.Control.NodeConnected(l.term, name, *hello.Machine); err == nil {
		err = l.exchange(node)
	}
	if l.Control.NodeDisconnected(l.term, name) == nil && l.term.Err() == nil {
		l.Log.Warn("lost the link to a node", "node", name, "error", err)
	}
}

// admit makes node the one link of its name. It waits out the one before, whose last words must not follow ours.
func (l *Leader) admit(node *nodeLink) (leave func()) {
	l.mu.Lock()
	earlier := l.links[node.name]
	l.links[node.name] = node
	l.mu.Unlock()
	if earlier != nil {
		earlier.conn.Close()
		<-earlier.ended
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.links[node.name] == node {
			delete(l.links, node.name)
		}
		close(node.ended)
	}
}

// exchange sends deltas down and records reports, until the link breaks.
func (l *Leader) exchange(node *nodeLink) error {
	group, ctx := errgroup.WithContext(l.term)
	context.AfterFunc(ctx, node.conn.Close)
	deltas, reports := newFeed(node.name), &inbox{arrived: wake.NewBell()}
	defer l.Store.Watch(deltas.observe)()
	group.Go(func() error { return deltas.sendAll(ctx, node.conn) })
	group.Go(func() error {
		for {
			report, err := node.conn.Receive()
			if err != nil {
				return err
			}
			reports.add(report)
		}
	})
	group.Go(func() error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-reports.arrived:
			}
			if err := l.Control.NodeReported(l.term, node.name, reports.take()); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

// An inbox merges the reports that arrive during a commit, so that they share the next.
type inbox struct {
	arrived wake.Bell
	mu      sync.Mutex
	merged  link.Report
}

func (in *inbox) add(report link.Report) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.merged.Instances == nil {
		in.merged.Instances = map[string]link.Status{}
	}
	maps.Copy(in.merged.Instances, report.Instances)
	if in.merged.Complete = in.merged.Complete || report.Complete; report.Network != nil {
		in.merged.Network = report.Network
	}
	in.arrived.Ring()
}

func (in *inbox) take() (report link.Report) {
	in.mu.Lock()
	defer in.mu.Unlock()
	report, in.merged = in.merged, link.Report{}
	return report
}

// linked returns the connected nodes, in order of name.
func (l *Leader) linked() (nodes []*nodeLink) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(l.links)) {
		nodes = append(nodes, l.links[name])
	}
	return nodes
}

func (l *Leader) node(name string) (*nodeLink, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if node := l.links[name]; node != nil {
		return node, nil
	}
	return nil, api.Problemf(http.StatusServiceUnavailable, "node %s is not connected; check that `hostler up` runs there", name)
}

func (l *Leader) anyNode() (*nodeLink, error) {
	if nodes := l.linked(); len(nodes) > 0 {
		return nodes[0], nil
	}
	return nil, api.Problemf(http.StatusServiceUnavailable, "no node is connected; try again in a moment")
}

// post sends a request to the agent, and returns the body of its answer or the problem that it answered.
func (n *nodeLink) post(ctx context.Context, path string, content io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://node"+path, content)
	if err != nil {
		return nil, err
	}
	response, err := n.transport.RoundTrip(request)
	if err != nil {
		return nil, n.noAnswer(err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	problem := &api.Problem{}
	if json.NewDecoder(response.Body).Decode(problem) != nil || problem.Status == 0 {
		return nil, n.noAnswer(errors.New(response.Status))
	}
	return nil, problem
}

func (n *nodeLink) noAnswer(cause error) error {
	return api.Problemf(http.StatusBadGateway, "node %s did not answer: %v", n.name, cause)
}

// ask is post for an answer that is one JSON value.
func ask[T any](ctx context.Context, n *nodeLink, path string, content io.Reader) (value T, err error) {
	reply, err := n.post(ctx, path, content)
	if err != nil {
		return value, err
	}
	defer reply.Close()
	if err := json.NewDecoder(reply).Decode(&value); err != nil {
		return value, n.noAnswer(err)
	}
	return value, nil
}
