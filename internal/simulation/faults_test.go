//go:build linux

package simulation

import (
	"fmt"
	"time"

	"github.com/hostler/hostler/internal/fakenode"
)

func (w *world) faults() []func() {
	return []func(){
		w.killServer, w.deafenServer, w.cutOffEtcd, w.loseCommits, w.skewServer,
		w.killAgent, w.freezeAgent, w.stall, w.cutPower, w.failSteps, w.crashProcess, w.jumpClock,
		w.split, w.cutOffNode, w.cutLink, w.resetLinks, w.slowDown,
	}
}

func (w *world) fault(format string, args ...any) {
	if w.alive.Err() == nil {
		w.history.add("FAULT: "+fmt.Sprintf(format, args...), true)
	}
}

// span draws the length of a fault, on either side of each of the cluster's time limits up to that for a node to be down.
func (w *world) span() time.Duration {
	most := pick(w.script, []time.Duration{500 * time.Millisecond, 3 * time.Second, 8 * time.Second, 20 * time.Second, 40 * time.Second})
	if w.gentle {
		most = 2 * time.Second
	}
	return upTo(w.script, most).Truncate(time.Millisecond) + 10*time.Millisecond
}

// lasts notes that a fault does, and returns its end. It is called under mu.
func (w *world) lasts(span time.Duration) time.Time {
	end := time.Now().Add(span)
	w.calm = later(w.calm, end)
	return end
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (w *world) cut(span time.Duration, routes ...route) {
	w.change(func() {
		for _, r := range routes {
			w.cuts[r] = later(w.cuts[r], w.lasts(span))
		}
	})
}

// anyServer is most often one that leads.
func (w *world) anyServer() *host {
	chosen, leads := pick(w.script, w.servers), w.script.IntN(4) > 0
	for _, h := range w.servers {
		if leads && locked(w, func() bool { return h.term != nil && h.term.Err() == nil }) {
			return h
		}
	}
	return chosen
}

// soon does something to a server or an agent, at once or between two of its next steps.
func (w *world) soon(l *life, do func()) {
	if steps := w.script.IntN(40) - 10; steps > 0 {
		l.arm(steps, do)
	} else {
		do()
	}
}

func (w *world) killServer() {
	h, span, unheard := w.anyServer(), w.span(), w.script.IntN(3) == 0
	w.soon(&h.life, func() {
		if h.kill(span, unheard, func() {}) {
			w.fault("%s is killed for %s", h.name, span)
		}
	})
}

// deafenServer makes two leaders, as a pause of the first does.
func (w *world) deafenServer() {
	h, span := w.anyServer(), w.span()
	w.fault("%s has no news from etcd for %s", h.name, span)
	w.change(func() { h.deafUntil = later(h.deafUntil, w.lasts(span)) })
}

func (w *world) cutOffEtcd() {
	h, span := w.anyServer(), w.span()
	routes := w.directions(h.name, etcdName)
	w.soon(&h.life, func() {
		w.fault("%v is cut for %s", routes, span)
		w.cut(span, routes...)
	})
}

func (w *world) directions(a, b string) []route {
	return pick(w.script, [][]route{{{a, b}}, {{b, a}}, {{a, b}, {b, a}}})
}

func (w *world) makeFlaky(l *life, what string) {
	span, share := w.span(), pick(w.script, []float64{0.02, 0.1, 0.4})
	w.fault("%v of the %s of %s fail for %s", share, what, l.name, span)
	w.change(func() { l.flakiness, l.flakyUntil = share, w.lasts(span) })
}

func (w *world) loseCommits() { w.makeFlaky(&w.anyServer().life, "commits") }
func (w *world) failSteps()   { w.makeFlaky(&pick(w.script, w.nodes).life, "steps") }

// jump draws how far a clock is set.
func (w *world) jump() time.Duration {
	return (upTo(w.script, 2*time.Minute) - time.Minute).Truncate(time.Second)
}

func (w *world) skewServer() {
	h, ahead := w.anyServer(), w.jump()
	w.fault("%s restarts with its clock %s ahead", h.name, ahead)
	w.change(func() { h.ahead = ahead })
	h.kill(100*time.Millisecond, false, func() {})
}

func (w *world) killAgent() {
	n, span := pick(w.script, w.nodes), w.span()
	w.soon(&n.life, func() {
		if n.kill(span, false, func() {}) {
			w.fault("the agent of %s is killed for %s", n.name, span)
		}
	})
}

func (w *world) cutPower() {
	n, span := pick(w.script, w.nodes), w.span()
	w.soon(&n.life, func() {
		if n.kill(span, true, func() {
			n.machine.CutPower(func(path string) fakenode.Fate { return fakenode.Fate(w.luck(path).IntN(int(fakenode.Fates))) })
		}) {
			w.fault("%s has no power for %s", n.name, span)
		}
	})
}

func (w *world) jumpClock() {
	n, by := pick(w.script, w.nodes), w.jump()
	if w.script.IntN(2) == 0 {
		w.fault("the clock since boot of %s jumps by %s", n.name, by.Abs())
		n.machine.SkipClock(by.Abs())
	} else if n.kill(100*time.Millisecond, false, func() { n.machine.SetClock(by) }) {
		w.fault("the agent of %s restarts with its clock %s ahead", n.name, by)
	}
}

func (w *world) isolate(n *node, span time.Duration) {
	for _, h := range w.servers {
		w.cut(span, route{n.name, h.name}, route{h.name, n.name})
	}
}

func (w *world) freezeAgent() {
	n, span := pick(w.script, w.nodes), w.span()
	w.soon(&n.life, func() {
		w.fault("the agent of %s is frozen for %s", n.name, span)
		w.change(func() { n.frozenUntil = later(n.frozenUntil, w.lasts(span)) })
		w.isolate(n, span)
	})
}

// stall has a node's processes crash, and holds up one step of their next start until the node is back from being cut off.
func (w *world) stall() {
	n, span := pick(w.script, w.nodes), w.span()
	step := pick(w.script, []string{"inspect", "prepare", "make the cgroup", "attach", "launch", "hear of the launch", "settle"})
	w.fault("all crashes on %s, which is cut off and cannot %s for %s", n.name, step, span)
	w.change(func() { n.stalls[step] = w.lasts(span + 3*time.Second) })
	w.isolate(n, span)
	for _, id := range n.machine.Inventory().Running {
		n.machine.Crash(id)
	}
}

func (w *world) cutOffNode() {
	n, span := pick(w.script, w.nodes), w.span()
	w.soon(&n.life, func() {
		w.fault("%s is cut off for %s", n.name, span)
		w.isolate(n, span)
	})
}

// split leaves a server and a node with only each other, and the server slow to notice.
func (w *world) split() {
	h, with, span := w.anyServer(), pick(w.script, w.nodes), 10*time.Second+w.span()
	w.fault("%s and %s are split from the rest for %s", h.name, with.name, span)
	w.change(func() { h.deafUntil = later(h.deafUntil, w.lasts(span)) })
	w.cut(span, route{h.name, etcdName}, route{etcdName, h.name})
	for _, n := range w.nodes {
		for _, other := range w.servers {
			if (n == with) != (other == h) {
				w.cut(span, route{n.name, other.name}, route{other.name, n.name})
			}
		}
	}
}

func (w *world) cutLink() {
	routes, span := w.directions(pick(w.script, w.nodes).name, w.anyServer().name), w.span()
	w.fault("%v is cut for %s", routes, span)
	w.cut(span, routes...)
}

// anyLife returns a server's or an agent's.
func (w *world) anyLife() *life {
	return pick(w.script, []*life{&w.anyServer().life, &pick(w.script, w.nodes).life, &pick(w.script, w.nodes).life})
}

// resetLinks loses messages. The links that follow repeat all that still holds.
func (w *world) resetLinks() {
	l := w.anyLife()
	w.soon(l, func() {
		w.fault("the connections of %s are reset", l.name)
		w.change(func() {
			for _, end := range w.wiresOf(l.name) {
				end.reset()
			}
		})
	})
}

func (w *world) slowDown() {
	l, span, most := w.anyLife(), w.span(), pick(w.script, []time.Duration{100 * time.Millisecond, time.Second, 3 * time.Second})
	w.fault("all that %s does takes up to %s, for %s", l.name, most, span)
	w.change(func() { w.lags[l.name] = lag{most, w.lasts(span)} })
}

func (w *world) crashProcess() {
	n, draw := pick(w.script, w.nodes), w.script.IntN(1000)
	if running := n.machine.Inventory().Running; len(running) > 0 {
		w.fault("%s crashes on %s", running[draw%len(running)], n.name)
		n.machine.Crash(running[draw%len(running)])
	}
}
