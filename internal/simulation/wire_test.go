//go:build linux

package simulation

import (
	"context"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/hostler/hostler/internal/wake"
)

// A route is one direction between two servers, nodes or etcd.
type route struct{ from, to string }

// A lag makes all that a server or a node does take up to so long.
type lag struct {
	most  time.Duration
	until time.Time
}

// delay returns how long something of a server or a node takes. It is called under mu.
func (w *world) delay(usual time.Duration, things ...string) time.Duration {
	for _, thing := range things {
		if l := w.lags[thing]; time.Now().Before(l.until) {
			usual = max(usual, l.most)
		}
	}
	return upTo(w.luck(things...), usual)
}

// transit returns how long what is sent now will be on its way. Like TCP, it waits out a cut. It is called under mu.
func (w *world) transit(r route) time.Duration {
	return max(time.Until(w.cuts[r]), 0) + w.delay(2*time.Millisecond, r.from, r.to)
}

// A wire is one end of a connection. Its fields are under the world's mu.
type wire struct {
	// Conn is nil: a link uses no deadlines of its connection.
	net.Conn
	world *world
	route route
	// owner ends when its process dies.
	owner   context.Context
	far     *wire
	arrived wake.Bell
	inbound []packet
	// broken says that it has been closed or reset, and mute that nothing that it sends will arrive.
	broken, mute bool
}

// A packet without data is the end of the stream.
type packet struct {
	due  time.Time
	data []byte
}

func (w *world) connect(from, to context.Context, r route) (near, far *wire) {
	near = &wire{world: w, route: r, owner: from, arrived: wake.NewBell()}
	far = &wire{world: w, route: route{r.to, r.from}, owner: to, arrived: wake.NewBell(), far: near}
	near.far = far
	w.change(func() {
		for _, end := range []*wire{near, far} {
			w.wires[end.route] = append(slices.DeleteFunc(w.wires[end.route], func(old *wire) bool { return old.broken }), end)
		}
	})
	return near, far
}

func (c *wire) send(data []byte) {
	if c.mute {
		return
	}
	due, queue := time.Now().Add(c.world.transit(c.route)), c.far.inbound
	if last := len(queue) - 1; last >= 0 && data != nil && !due.After(queue[last].due) {
		queue[last].data = append(queue[last].data, data...)
	} else if c.far.inbound = append(c.far.inbound, packet{due, slices.Clone(data)}); last < 0 {
		c.far.arrived.Ring()
	}
}

func (c *wire) Write(p []byte) (int, error) {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	if c.broken || c.owner.Err() != nil {
		return 0, syscall.ECONNRESET
	}
	if len(p) > 0 {
		c.send(p)
	}
	return len(p), nil
}

func (c *wire) Read(p []byte) (int, error) {
	for {
		count, wait, err := c.receive(p)
		if count > 0 || err != nil {
			return count, err
		}
		var due <-chan time.Time
		if wait > 0 {
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-c.arrived:
		case <-c.owner.Done():
		}
	}
}

func (c *wire) receive(p []byte) (count int, wait time.Duration, err error) {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	switch {
	case c.broken || c.owner.Err() != nil:
		return 0, 0, syscall.ECONNRESET
	case len(c.inbound) == 0:
		return 0, 0, nil
	case c.inbound[0].due.After(time.Now()):
		return 0, time.Until(c.inbound[0].due), nil
	case c.inbound[0].data == nil:
		return 0, 0, io.EOF
	}
	count = copy(p, c.inbound[0].data)
	if c.inbound[0].data = c.inbound[0].data[count:]; len(c.inbound[0].data) == 0 {
		c.inbound = c.inbound[1:]
	}
	return count, 0, nil
}

func (c *wire) Close() error {
	c.world.change(func() {
		if !c.broken {
			c.send(nil)
			c.broken = true
			c.arrived.Ring()
		}
	})
	return nil
}

// reset breaks this end, and loses what is on its way in both directions. The other end hears nothing more. It is called under mu.
func (c *wire) reset() {
	c.broken, c.mute, c.inbound, c.far.inbound = true, true, nil, nil
	c.arrived.Ring()
}

// wiresOf returns the ends that a server or a node has. It is called under mu.
func (w *world) wiresOf(name string) (ends []*wire) {
	for r, wires := range w.wires {
		if r.from == name {
			ends = append(ends, wires...)
		}
	}
	return ends
}

func (c *wire) LocalAddr() net.Addr  { return &net.UnixAddr{Name: c.route.from} }
func (c *wire) RemoteAddr() net.Addr { return &net.UnixAddr{Name: c.route.to} }
