//go:build linux

package simulation

import (
	"context"
	crypto "crypto/rand"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/store/fakeetcd"
	"github.com/hostler/hostler/internal/wake"
)

// A world is one seed's cluster. It must be in a synctest bubble.
type world struct {
	seed uint64
	// gentle keeps faults too short for the leader to give up on a node.
	gentle bool
	// alive ends with the first breach.
	alive context.Context
	end   context.CancelFunc
	// script draws what is done to the cluster, and belongs to the goroutine in play.
	script    *rand.Rand
	history   history
	authority *auth.Authority
	etcd      *fakeetcd.Cluster
	servers   []*host
	nodes     []*node
	users     users
	truth     truth

	// mu guards all that faults change, here and in servers, nodes and wires. Nothing of the product is called under it.
	mu    sync.Mutex
	cuts  map[route]time.Time
	lags  map[string]lag
	wires map[route][]*wire
	// calm is when the last of the faults so far will be over.
	calm time.Time
}

// scriptSteps is how many faults and requests a seed has.
const scriptSteps = 60

func newWorld(seed uint64, authority *auth.Authority) *world {
	w := &world{
		seed: seed, gentle: seed%10 == 0, script: rand.New(rand.NewPCG(seed, 0)), authority: authority, etcd: fakeetcd.New(),
		cuts: map[route]time.Time{}, lags: map[string]lag{}, wires: map[route][]*wire{},
	}
	w.alive, w.end = context.WithCancel(context.Background())
	w.history.began, w.users, w.truth = time.Now(), newUsers(w), newTruth(w)
	return w
}

// play runs the seed until it has come to rest, or has broken a promise. Disturb deals its faults and requests.
func (w *world) play(disturb func(*world)) {
	defer func(system io.Reader) { crypto.Reader = system }(crypto.Reader)
	crypto.Reader = &entropy{seed: w.seed}
	defer time.Sleep(2 * time.Minute) // for all to end; the bubble panics over a goroutine that does not
	defer w.end()

	key := auth.NewSealingKey()
	for i := range 2 + w.script.IntN(2) {
		w.servers = append(w.servers, w.newHost(i+1, key))
	}
	for i := range 3 + w.script.IntN(2) {
		w.nodes = append(w.nodes, w.newNode(i+1))
	}
	for _, server := range w.servers {
		w.pass(time.Millisecond)
		server.start()
	}
	for _, node := range w.nodes {
		w.pass(10 * time.Millisecond)
		node.start()
	}
	w.pass(2 * time.Second)
	w.users.begin()

	disturb(w)
	w.awaitCalm()
	w.note("the faults are over")
	w.change(func() { w.truth.undisturbed = nil })
	w.comeToRest()
}

func (w *world) disturbAtRandom() {
	if w.gentle {
		w.harassHostler()
	} else {
		w.breakThings()
	}
}

// breakThings has only some kinds of fault and request in each seed, since a mix of all hides what needs many of one kind.
func (w *world) breakThings() {
	faults, requests := some(w.script, w.faults()), some(w.script, w.users.requests())
	for step := 0; step < scriptSteps && w.alive.Err() == nil; step++ {
		// Short pauses put a fault in the midst of what the last step has begun.
		w.pass(upTo(w.script, pick(w.script, []time.Duration{30 * time.Millisecond, 300 * time.Millisecond, 2 * time.Second, 4 * time.Second})))
		pick(w.script, pick(w.script, [][]func(){faults, requests}))()
	}
}

// harassHostler has only short faults of servers and agents, and no requests. So not even the leader may stop what runs.
func (w *world) harassHostler() {
	w.await(func() []api.Breach { return slices.Concat(w.users.unanswered(), w.unrest()) })
	w.change(func() { w.truth.undisturbed = maps.Clone(w.truth.processes) })
	for range scriptSteps / 6 {
		n := pick(w.script, w.nodes)
		w.makeFlaky(&n.life, "steps")
		if span := upTo(w.script, w.span()); n.kill(span, false, func() {}) {
			w.fault("the agent of %s is killed for %s", n.name, span)
		}
		pick(w.script, []func(){w.killServer, w.loseCommits, func() {}})()
		w.awaitCalm()
		w.pass(6 * time.Second)
	}
}

func (w *world) awaitCalm() { w.pass(time.Until(locked(w, func() time.Time { return w.calm }))) }

// pass lets time go by, and returns when all that was due has been done.
func (w *world) pass(d time.Duration) {
	wake.Sleep(w.alive, d)
	synctest.Wait()
}

func locked[T any](w *world, read func() T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return read()
}

func (w *world) change(write func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	write()
}

func (w *world) note(format string, args ...any) {
	if w.alive.Err() == nil {
		w.history.add(fmt.Sprintf(format, args...), false)
	}
}

func (w *world) breach(promise api.Promise, format string, args ...any) {
	w.report([]api.Breach{{Promise: promise, Detail: fmt.Sprintf(format, args...)}})
}

func (w *world) report(breaches []api.Breach) {
	if len(breaches) > 0 && w.alive.Err() == nil {
		w.history.fail(breaches)
		w.end()
	}
}
