//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/agent"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/fakenode"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/server"
	"github.com/hostler/hostler/internal/wake"
)

const (
	nodeCores = 12
	// mostDrift is within the 2% that the leader allows for.
	mostDrift    = 0.019
	dialPatience = 2 * time.Second
)

// A node is a made-up machine with the real agent.
type node struct {
	life
	machine *fakenode.Machine
	// These are under the world's mu. Stalls is by the name of a step.
	frozenUntil time.Time
	stalls      map[string]time.Time
	// failing names a step that always fails.
	failing string
}

func (w *world) newNode(number int) *node {
	n := &node{stalls: map[string]time.Time{}}
	n.life = life{world: w, name: fmt.Sprint("n", number), run: n.serve}
	n.machine = fakenode.New(fakenode.Config{
		Name: n.name, Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(number)}), MilliCPU: nodeCores * 1000, Memory: 64 << 30,
		Drift: pick(w.script, []float64{-mostDrift, 0, mostDrift}), Before: n.before, Observe: w.truth.observe,
	})
	return n
}

func (n *node) serve(ctx context.Context) {
	var servers []string
	for _, h := range n.servers {
		servers = append(servers, h.name)
	}
	err := n.machine.Run(ctx, agent.Config{
		Log: n.logOf(n.name), Servers: func() []string { return servers },
		Dial: func(_ context.Context, address string, through bool) (*link.AgentConn, error) {
			if through {
				return nil, errors.New("no server passes links on here")
			}
			return n.dial(ctx, n.servers[slices.Index(servers, address)])
		},
	})
	if ctx.Err() == nil {
		n.breach(api.PromiseConverges, "the agent of %s has ended: %v", n.name, err)
	}
}

func (n *node) dial(ctx context.Context, to *host) (*link.AgentConn, error) {
	out := route{n.name, to.name}
	handshake := locked(n.world, func() time.Duration { return n.transit(out) + n.transit(route{to.name, n.name}) })
	if !wake.Sleep(ctx, min(handshake, dialPatience)) || handshake > dialPatience {
		return nil, syscall.ETIMEDOUT
	}
	var serving context.Context
	var front *server.Front
	if n.change(func() { serving, front = to.running, to.front }); serving == nil || front == nil {
		return nil, syscall.ECONNREFUSED
	}
	near, far := n.connect(ctx, serving, out)
	// As a server it needs no token to join.
	go front.ServeNode(serving, auth.Peer{Name: n.name, PublicKey: []byte(n.name), Server: true}, far)
	return link.Open(near)
}

// before lets each step of the agent take time, fail, or be its last.
func (n *node) before(ctx context.Context, step fakenode.Step) error {
	if !step.Instant {
		wake.Sleep(ctx, locked(n.world, func() time.Duration {
			usual := 5 * time.Millisecond
			if n.luck(n.name, step.Name, step.Of, "slow").IntN(20) == 0 {
				usual = 300 * time.Millisecond
			}
			return max(time.Until(n.frozenUntil), time.Until(n.stalls[step.Name]), 0) + n.delay(usual, n.name, step.Name, step.Of)
		}))
	}
	if ctx.Err() == nil && (n.step(step.Name, step.Of) || locked(n.world, func() bool { return n.failing == step.Name })) && !step.Sure {
		n.note("%s fails to %s %s", n.name, step.Name, step.Of)
		return syscall.EIO
	}
	return nil
}
