//go:build linux

package simulation

import (
	"context"
	"time"
)

// A life is the runs of a server or of an agent. Its fields are under the world's mu.
type life struct {
	*world
	name string
	run  func(context.Context)

	// running is nil while it is down.
	running context.Context
	stop    context.CancelFunc
	// After so many more steps, if that is above 0 and they come soon, fuse calls blow.
	fuse      int
	fuseUntil time.Time
	blow      func()
	// flakiness is the share of its steps that fail.
	flakiness  float64
	flakyUntil time.Time
}

func (l *life) start() {
	ctx, stop := context.WithCancel(l.alive)
	l.change(func() { l.running, l.stop = ctx, stop })
	go l.run(ctx)
}

// kill starts it again after a time, and first calls meanwhile. Its connections are closed, or with unheard only fall silent.
func (l *life) kill(down time.Duration, unheard bool, meanwhile func()) (killed bool) {
	l.change(func() {
		if killed = l.running != nil; killed {
			for _, end := range l.wiresOf(l.name) {
				end.mute = end.mute || unheard
			}
			l.stop()
			l.running, l.fuse = nil, 0
			l.lasts(down)
		}
	})
	if killed {
		go meanwhile() // a step may be under way, with the machine's lock
		time.AfterFunc(down, l.start)
	}
	return killed
}

// arm has blow called between two of its next steps.
func (l *life) arm(steps int, blow func()) {
	l.change(func() { l.fuse, l.blow, l.fuseUntil = steps, blow, l.lasts(5*time.Second) })
}

// step counts one, and reports whether it is to fail.
func (l *life) step(name, of string) (fails bool) {
	var blow func()
	l.change(func() {
		if l.fuse--; l.fuse == 0 && time.Now().Before(l.fuseUntil) {
			blow = l.blow
		}
		fails = time.Now().Before(l.flakyUntil) && l.luck(l.name, name, of, "fails").Float64() < l.flakiness
	})
	if blow != nil {
		l.note("%s is about to: %s %s", l.name, name, of)
		blow()
	}
	return fails
}
