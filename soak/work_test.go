//go:build linux && soak

package soak

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/blueprint"
)

const (
	attemptPatience = 20 * time.Second
	registers       = 2
	// applyEvery keeps an operation, of which the last 500 are kept, there for minutes for the retry that names it.
	applyEvery = time.Second
)

// A process has a cgroup, a namespace, a link and rules as a container has, for a fraction of the CPU time, so most lifetimes are those.
// A container tries a denied connection as the first thing that it does.
const poolsBlueprint = `
	name: pools
	pools:
		process: {kind: process, command: [sleep, infinity], cpu: 0.001, memory: 16Mi, ready: 12, reschedule_after: 10s}
		container: {<<: *idle, command: [sh, -c, 'nc -w 1 %s %d </dev/null; exec sleep infinity'], ready: 3, reschedule_after: 10s}`

// work is what users do meanwhile. Each of them goes on asking until it has an answer, so the history has no open ends.
type work struct {
	*soak
	history                history
	ended, rollouts, looks atomic.Int64
	staleAnswers           map[*client.Client]*atomic.Int64
}

func newWork(s *soak) *work {
	w := &work{soak: s, history: history{began: time.Now()}, staleAnswers: map[*client.Client]*atomic.Int64{}}
	for _, c := range s.clients {
		count := new(atomic.Int64)
		w.staleAnswers[c], c.Stale = count, func(string) { count.Add(1) }
	}
	return w
}

func (w *work) lifetimes() int { return int(w.ended.Load()) }

func (w *work) String() string {
	return fmt.Sprintf("%s, %d rollouts, %d looks at the breaches", &w.history, w.rollouts.Load(), w.looks.Load())
}

// during keeps the work up while do runs, and then removes all that it has made.
func (w *work) during(do func()) {
	admin, names := w.Nodes[0], []string{"pools", "locks", "rolling"}
	admin.Apply(fmt.Sprintf(poolsBlueprint, w.prober.addresses[admin.Name], deniedPort))
	admin.Apply(w.locks.blueprint())
	w.history.era++
	for register := range registers {
		names = append(names, registerName(register))
		w.apply(w.clients[0], register)
	}
	w.rollOut(w.clients[0])

	var workers sync.WaitGroup
	stopping, stop := context.WithCancel(w.t.Context())
	defer workers.Wait()
	defer stop()
	repeat := func(pause time.Duration, step func(turn int)) {
		workers.Go(func() {
			for turn := 0; stopping.Err() == nil; turn++ {
				step(turn)
				time.Sleep(pause)
			}
		})
	}
	// On a fast machine the lifetimes are spread over the length.
	leaseEvery := *length / time.Duration(*lifetimes) * servers
	for i, c := range w.clients {
		repeat(applyEvery, func(turn int) { w.apply(c, (turn+i)%registers) })
		repeat(200*time.Millisecond, func(turn int) { w.read(c, turn%registers) })
		repeat(leaseEvery, func(turn int) { w.lease(c, w.clients[(i+turn)%servers], "process", 1+turn%5) })
	}
	repeat(time.Second, func(turn int) { w.lease(w.clients[turn%servers], w.clients[0], "container", 1) })
	repeat(5*time.Second, func(turn int) { w.rollOut(w.clients[turn%servers]) })
	repeat(2*time.Second, func(turn int) { w.lookForBreaches(w.clients[turn%servers]) })
	do()
	stop()
	workers.Wait()

	for register := range registers {
		w.read(w.clients[0], register)
	}
	for _, name := range names {
		admin.Must("destroy", name)
	}
	admin.AwaitRest()
}

// insist repeats a request through faults. It reports false if the test has failed.
func insist[T any](w *work, what string, request func(context.Context) (T, error)) (answer T, ok bool) {
	for began := time.Now(); !w.t.Failed(); time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(w.t.Context(), attemptPatience)
		answer, err := request(ctx)
		if cancel(); err == nil {
			return answer, true
		}
		problem, refused := errors.AsType[*api.Problem](err)
		if refused && problem.Status < http.StatusInternalServerError && problem.Status != http.StatusConflict || time.Since(began) > lab.Patience {
			w.t.Errorf("%s, for %s: %v", what, time.Since(began), err)
		}
	}
	return answer, false
}

func (w *work) parse(text string) api.Blueprint {
	parsed, err := blueprint.Read(strings.NewReader(text), "soak.yaml", "")
	if err != nil {
		w.t.Error(err)
	}
	return parsed
}

func registerName(register int) string { return "register-" + strconv.Itoa(register) }

// apply writes a new value to a blueprint that has no instances.
func (w *work) apply(c *client.Client, register int) {
	name, value := registerName(register), rand.Text()
	spec := w.parse(fmt.Sprintf("{name: %s, services: {value: {kind: process, command: [%q], count: 0, rollout: {rollback: false}}}}", name, value))
	record := w.history.begin()
	if operation, ok := insist(w, "apply "+name, func(ctx context.Context) (api.Operation, error) {
		return c.Apply(ctx, spec, client.ChangeOptions{IdempotencyKey: value})
	}); ok {
		record(step{verb: applied, object: name, value: value, version: operation.Version})
	}
}

// read leaves out an answer that says that it may be out of date.
func (w *work) read(c *client.Client, register int) {
	record := w.history.begin()
	if found, ok := insist(w, "read a register", func(ctx context.Context) (api.AppliedBlueprint, error) {
		return fresh(w, c, func() (api.AppliedBlueprint, error) { return c.Blueprint(ctx, registerName(register)) })
	}); ok {
		record(step{verb: read, object: found.Name, value: found.Spec.Services["value"].Command[0], version: found.Version})
	}
}

// fresh fails a request if the client has meanwhile had an answer from a server without a leader.
func fresh[T any](w *work, c *client.Client, request func() (T, error)) (T, error) {
	before := w.staleAnswers[c].Load()
	answer, err := request()
	if w.staleAnswers[c].Load() != before {
		err = errors.New("the answer may be out of date")
	}
	return answer, err
}

// lease takes instances through one server, and asks again and releases them through another.
func (w *work) lease(c, other *client.Client, pool string, count int) {
	key := rand.Text()
	ask := func(c *client.Client) (lease api.Lease, ok bool) {
		record := w.history.begin()
		lease, ok = insist(w, "lease", func(ctx context.Context) (api.Lease, error) {
			lease, err := c.Lease(ctx, api.LeaseRequest{Pools: []api.Want{{Pool: "pools/" + pool, Count: count}}}, client.LeaseOptions{IdempotencyKey: key})
			if problem, is := errors.AsType[*api.Problem](err); is && problem.Status == http.StatusGone {
				found, err := fresh(w, c, func() ([]api.Lease, error) {
					return c.Leases(ctx, client.LeaseFilter{IdempotencyKey: key, Ended: true})
				})
				if len(found) != 1 || err != nil {
					return lease, fmt.Errorf("found %v for a lease that has ended: %w", found, err)
				}
				return found[0], nil
			}
			return lease, err
		})
		if ok {
			record(stepsOf(granted, key, lease)...)
		}
		return lease, ok
	}
	lease, ok := ask(c)
	if !ok {
		return
	}
	if pool == "container" {
		w.checkUnused(c, lease)
	}
	ask(other)
	record := w.history.begin()
	if ended, ok := insist(w, "release "+lease.ID, func(ctx context.Context) (api.Lease, error) { return other.Release(ctx, lease.ID) }); ok {
		record(stepsOf(released, key, ended)...)
	}
	record = w.history.begin()
	if seen, ok := insist(w, "read "+lease.ID, func(ctx context.Context) (api.Lease, error) {
		return fresh(w, c, func() (api.Lease, error) { return c.GetLease(ctx, lease.ID) })
	}); ok {
		record(stepsOf(inspected, key, seen)...)
	}
	w.ended.Add(int64(count))
}

// checkUnused asks the instance itself who has been there. A fault may keep it from answering.
func (w *work) checkUnused(c *client.Client, lease api.Lease) {
	ctx, cancel := context.WithTimeout(w.t.Context(), attemptPatience)
	defer cancel()
	var holders bytes.Buffer
	command := api.CommandSpec{Invocation: api.Invocation{Command: []string{"sh", "-c", "echo $0 >>/holders; cat /holders", lease.ID}}}
	if end, err := c.RunCommand(ctx, lease.ID, command, nil, &holders, nil); err == nil && end.Code == 0 && holders.String() != lease.ID+"\n" {
		w.t.Errorf("%s has been used by %q", lease.Instances[0].Name, &holders)
	}
}

// rollOut replaces the containers of a service. The operation may fail, but it must end.
func (w *work) rollOut(c *client.Client) {
	key := rand.Text()
	spec := w.parse(fmt.Sprintf(`{name: rolling, services: {web: {image: busybox, command: [sleep, infinity], stop_signal: SIGKILL, cpu: 0.001,
  count: 2, publish: "8080:80", reschedule_after: 10s, env: {KEY: %q}}}}`, key))
	operation, ok := insist(w, "roll out", func(ctx context.Context) (api.Operation, error) {
		return c.Apply(ctx, spec, client.ChangeOptions{IdempotencyKey: key, Timeout: 30 * time.Second})
	})
	if ok {
		insist(w, "wait for "+operation.ID, func(ctx context.Context) (api.Operation, error) {
			last, err := c.Wait(ctx, operation.ID, func(api.Operation) {})
			if last.ID != "" && last.State != api.OperationRunning {
				return last, nil
			}
			return last, err
		})
		w.rollouts.Add(1)
	}
}

// lookForBreaches lets leftovers be, which a node may keep for as long as its fault lasts.
func (w *work) lookForBreaches(c *client.Client) {
	breaches, _ := insist(w, "list the breaches", func(ctx context.Context) ([]api.Breach, error) { return c.Breaches(ctx, false) })
	for _, breach := range breaches {
		if breach.Promise != api.PromiseConverges {
			w.t.Errorf("the leader has found a breach: %v", breach)
		}
	}
	w.looks.Add(1)
}
