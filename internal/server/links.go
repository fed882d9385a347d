package server

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/panics"
	"github.com/hostler/hostler/internal/store"
)

// A nodeLink is a connected agent.
type nodeLink struct {
	*link.Client
	peer    auth.Peer
	process string
	conn    *link.ServerConn
	// vitals is nil until the first beat.
	vitals atomic.Pointer[vitals]
	// expel ends the link with a reason. Then ended is closed once that has been recorded.
	expel context.CancelCauseFunc
	ended chan struct{}
}

// vitals is what a node's last beat said. It is never stored.
type vitals struct {
	link.Beat
	// skew is how far the node's clock is ahead of ours.
	skew time.Duration
}

func (n *nodeLink) beat() vitals {
	if latest := n.vitals.Load(); latest != nil {
		return *latest
	}
	return vitals{}
}

// openLinks comes before the first link of a term. All servers share the secret.
func (l *Leader) openLinks(secret string) {
	l.dispatcher, l.reporting = newDispatcher(l.Sealer, l.Control.Generations), make(chan struct{}, mostReporting)
	l.dispatcher.bulletin.Key = []byte(auth.Digest([]byte(secret)))
	context.AfterFunc(l.term, l.Store.Watch(l.dispatcher.observe))
	go l.dispatcher.prompt.keep(l.term)
	go l.dispatcher.general.keep(l.term)
}

// serveLink keeps a link until it breaks, or returns the reason to end it.
func (l *Leader) serveLink(peer auth.Peer, conn *link.ServerConn) *link.Refusal {
	hello, err := conn.Receive()
	if err != nil || hello.Machine == nil {
		return nil
	}
	// The node may come from a later leader, and would remove all that these tables do not know. Admitting it need not write, so no commit stands in the way.
	if !l.stillLeads(l.term) {
		return &link.Refusal{Reason: "this server cannot confirm that it still leads; the cluster may have lost its quorum"}
	}
	ctx, expel := context.WithCancelCause(l.term)
	defer expel(nil)
	node := &nodeLink{Client: conn.Client("node " + peer.Name), peer: peer, process: hello.Process, conn: conn, expel: expel, ended: make(chan struct{})}
	defer close(node.ended)
	who, heard := control.Credential{Name: peer.Name, Key: auth.Digest(peer.PublicKey), Server: peer.Server, Epoch: hello.Epoch}, time.Now()
	if err = cmp.Or(l.refuseFormerServer(peer.Name, hello), l.Control.Vouch(who)); err == nil {
		err = l.checkProtocol(peer.Name, *hello.Machine)
	}
	if err == nil {
		err = l.Control.TakeIn(l.term, who, *hello.Machine, hello.Belongings)
	}
	if err == nil {
		err = l.admit(node)
	}
	if err == nil {
		defer l.forget(node)
		if err = l.Control.NodeConnected(l.term, who, *hello.Machine); err == nil {
			heard, err = l.exchange(ctx, node, hello.Edition)
		}
		if l.Control.NodeDisconnected(l.term, peer.Name, heard) == nil && l.term.Err() == nil {
			l.Log.Warn("lost the link to a node", "node", peer.Name, "error", err)
		}
	}
	refusal, _ := errors.AsType[*link.Refusal](err)
	return refusal
}

// admit makes node the one link of its name. It waits out the one before, whose last words must not follow ours.
func (l *Leader) admit(node *nodeLink) error {
	l.mu.Lock()
	earlier := l.links[node.peer.Name]
	if earlier != nil && earlier.process != node.process {
		l.mu.Unlock()
		return &link.Refusal{Reason: "the name " + node.peer.Name + " is in use by another running agent; if this data directory is a copy, join with an empty one"}
	}
	l.links[node.peer.Name] = node
	l.mu.Unlock()
	if earlier != nil {
		earlier.expel(errors.New("it has dialled again"))
		<-earlier.ended
	}
	return nil
}

func (l *Leader) forget(node *nodeLink) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.links[node.peer.Name] == node {
		delete(l.links, node.peer.Name)
	}
}

// exchange sends deltas down and records reports, until the link breaks. It returns when the node was last heard.
func (l *Leader) exchange(ctx context.Context, node *nodeLink, edition string) (heard time.Time, err error) {
	receiving, end := context.WithCancelCause(ctx)
	defer end(nil)
	group, broken := errgroup.WithContext(receiving)
	context.AfterFunc(broken, func() {
		if refusal, ok := errors.AsType[*link.Refusal](context.Cause(ctx)); ok {
			time.AfterFunc(link.BeatEvery, node.conn.Close)
			_ = node.conn.Send(link.Delta{Refusal: refusal})
		} else {
			node.conn.Close()
		}
	})
	var deltas *feed
	l.Store.Read(func(v *store.View) { deltas = l.dispatcher.open(v, node.peer.Name, edition) })
	defer l.dispatcher.close(deltas)
	reports := &inbox{}
	group.Go(panics.Guard(func() error { return deltas.sendAll(broken, node.conn) }))
	group.Go(panics.Guard(func() error { return l.serveStreams(broken, node) }))
	heard = time.Now()
	var slack time.Duration
	end(panics.Catch(func() error {
		for {
			report, err := node.conn.Receive()
			if err != nil || broken.Err() != nil {
				return errors.Join(err, context.Cause(broken))
			}
			switch heard = time.Now(); {
			case report.Usage != nil:
				l.Control.NodeMeasured(node.peer.Name, report.Usage)
			case report.Beat != nil:
				slack = node.conn.Allow(report.Beat.Slack)
				node.vitals.Store(&vitals{*report.Beat, time.Until(report.Beat.Time)})
				if deltas.answer(0); report.Beat.Clock != 0 {
					group.Go(panics.Guard(func() error { l.vouchFor(broken, deltas, report.Beat.Clock); return nil }))
				}
			case reports.add(report):
				group.Go(panics.Guard(func() error { return l.recordReports(broken, node, reports) }))
			}
		}
	}))
	_ = group.Wait()
	// A node was not silent while it had said that it would be.
	return heard.Add(min(slack, time.Since(heard))), context.Cause(broken)
}

// vouchFor lets a node keep its exclusive instances only if etcd confirms, after the node has asked, that this is still the leader.
// Any later leader has therefore started after the node's clock read so, and counts the grace period from there.
func (l *Leader) vouchFor(ctx context.Context, deltas *feed, clock time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, 5*link.BeatEvery)
	defer cancel()
	if l.Term.Confirm(ctx) == nil {
		deltas.answer(clock)
	}
}
