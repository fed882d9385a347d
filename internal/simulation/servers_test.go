//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/fakenode"
	"github.com/hostler/hostler/internal/server"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/store/fakeetcd"
	"github.com/hostler/hostler/internal/wake"
)

const etcdName = "etcd"

// A host is a server, whose address is its name. Its fields are under the world's mu.
type host struct {
	life
	key   auth.SealingKey
	front *server.Front
	// term is its latest, which may be over.
	term *term
	// deafUntil is when it gets news from etcd again. Until then it goes on leading, whoever else does.
	deafUntil time.Time
	// ahead is how far its time of day will be ahead in its next term.
	ahead time.Duration
}

// A term is one server's time as the leader.
type term struct {
	context.Context
	server.Config
}

func (w *world) newHost(number int, key auth.SealingKey) *host {
	h := &host{key: key}
	h.life = life{world: w, name: fmt.Sprint("s", number), run: h.serve}
	return h
}

// serve does what `hostler up` does for a server on an external etcd.
func (h *host) serve(ctx context.Context) {
	sealer := &auth.Sealer{}
	sealer.SetKey(h.key)
	front := &server.Front{Base: server.Config{
		Name: h.name, Address: h.name, Authority: h.authority, Log: h.logOf(h.name), Sealer: sealer,
		KeepSecretKeys: func(keys []auth.SealingKey) error { sealer.Hold(keys...); return nil },
	}}
	etcd, err := h.etcd.Open(store.EtcdConfig{Name: h.name, Address: h.name, Log: front.Base.Log, LeaderChanged: front.LeaderChanged},
		func(asking context.Context, call fakeetcd.Call, serve func()) error {
			return h.carry(ctx, asking, call, serve)
		})
	if err != nil {
		panic(err)
	}
	defer etcd.Close()
	front.Follow(etcd)
	h.change(func() { h.front = front })
	for {
		leading, right, err := etcd.Campaign(ctx)
		if err != nil {
			return
		}
		config := front.Base
		config.Etcd, config.Term = etcd, right
		if config.Store, err = store.Open(leading, state.Schema, skewed{right, locked(h.world, func() time.Duration { return h.ahead })}); err == nil {
			err = h.lead(leading, front, config)
		}
		h.note("%s leads no more: %v", h.name, err)
		right.Resign()
		wake.Sleep(ctx, 100*time.Millisecond)
	}
}

func (h *host) lead(ctx context.Context, front *server.Front, config server.Config) error {
	h.note("%s leads", h.name)
	config.Store.Watch(h.truth.auditor())
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return config.Store.Run(ctx) })
	group.Go(func() (err error) {
		if config.Control, err = control.New(ctx, config.Store, control.Config{Log: config.Log}); err != nil {
			return err
		}
		group.Go(func() error { return config.Control.Run(ctx) })
		front.Seat(server.NewLeader(ctx, config))
		h.change(func() { h.term = &term{ctx, config} })
		return nil
	})
	return group.Wait()
}

// terms returns those of the servers that believe that they lead.
func (w *world) terms() (all []*term) {
	w.change(func() {
		for _, h := range w.servers {
			if h.term != nil && h.term.Err() == nil {
				all = append(all, h.term)
			}
		}
	})
	return all
}

var errNoAnswer = errors.New("etcd's answer was lost")

// carry implements fakeetcd.Path. What has been sent arrives even if its sender has died or given up.
func (h *host) carry(process, asking context.Context, call fakeetcd.Call, serve func()) error {
	if call == fakeetcd.News {
		deafness := func() time.Duration { return time.Until(h.deafUntil) }
		if locked(h.world, deafness) > 0 {
			wake.Sleep(process, locked(h.world, deafness))
		}
	}
	// A write has two steps, so that a crash or a loss can fall on either side of it.
	if call == fakeetcd.Write && h.step("send a commit", "") {
		return errNoAnswer
	}
	if err := errors.Join(process.Err(), asking.Err()); err != nil {
		return err
	}
	answered := make(chan struct{})
	time.AfterFunc(locked(h.world, func() time.Duration { return h.transit(route{h.name, etcdName}) }), func() {
		serve()
		time.AfterFunc(locked(h.world, func() time.Duration { return h.transit(route{etcdName, h.name}) }), func() { close(answered) })
	})
	select {
	case <-answered:
	case <-asking.Done():
		return asking.Err()
	}
	if call == fakeetcd.Write && h.step("hear of a commit", "") {
		return errNoAnswer
	}
	return process.Err()
}

// A skewed backend is that of a leader whose clock is ahead. A bubble has one clock, so it is the stored times that move.
type skewed struct {
	store.Backend
	ahead time.Duration
}

func (s skewed) Load(ctx context.Context) (map[string][]byte, error) {
	values, err := s.Backend.Load(ctx)
	for key, value := range values {
		values[key] = fakenode.ShiftTimes(value, -s.ahead)
	}
	return values, err
}

func (s skewed) Commit(ctx context.Context, writes []store.Write) error {
	for i := range writes {
		writes[i].Value = fakenode.ShiftTimes(writes[i].Value, s.ahead)
	}
	return s.Backend.Commit(ctx, writes)
}
