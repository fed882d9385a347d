//go:build linux

package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/agent"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/server"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// A running machine is what lasts across terms of leadership.
type running struct {
	Config
	dir       *dataDir
	identity  identity
	authority *auth.Authority
	// address is where this machine itself reaches the server.
	address string
	front   server.Front
}

// Up runs the server and the agent until ctx ends. Workloads go on after it has returned.
func Up(ctx context.Context, config Config) error {
	if err := requireRoot("up"); err != nil {
		return err
	}
	dir, err := openDataDir(config.DataDir)
	if err != nil {
		return err
	}
	defer dir.close()
	// One that was killed a moment ago may not have let go yet.
	if err = dir.take(ctx, 500*time.Millisecond); err == nil {
		err = (&running{Config: config, dir: dir}).run(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return nameFullDisk(dir.path, err)
}

func (r *running) run(ctx context.Context) (err error) {
	// The port comes first, so that a client which is early waits instead of being refused.
	listener, err := net.Listen("tcp", r.Listen)
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("the address %s is already in use by another program; stop that, or choose another with --listen", r.Listen)
	}
	if err != nil {
		return fmt.Errorf("%w; check --listen", err)
	}
	defer listener.Close()
	r.address = localAddress(listener)
	_ = r.dir.checkDisk() // a full disk is no reason not to start
	if r.identity, err = r.dir.identify(r.Name); err != nil {
		return err
	}
	if entries, _ := os.ReadDir(r.dir.file(etcdDir)); len(entries) == 0 && r.identity.Served {
		return r.dir.errStateLost()
	}
	r.Name = r.identity.Name
	if r.authority, err = auth.OpenAuthority(r.dir.file(authorityFile)); err != nil {
		return err
	}
	nodeTLS := r.authority.NodeTLS(r.Name)
	node, err := agent.Open(agent.Config{
		Dir: r.dir.path, Labels: r.Labels, Runtime: r.Runtime, Log: r.Log,
		Dial: func(ctx context.Context) (*link.AgentConn, error) { return link.Dial(ctx, r.address, nodeTLS) },
	})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	names, addresses := hostIdentities()
	group.Go(func() error {
		return r.front.Serve(ctx, listener, r.authority.ServerTLS(names, addresses, link.Protocol))
	})
	group.Go(func() error { return r.keepLeading(ctx) })
	group.Go(func() error { node.Run(ctx); return nil })
	return group.Wait()
}

func localAddress(listener net.Listener) string {
	bound, _ := netip.ParseAddrPort(listener.Addr().String())
	if bound.Addr().IsUnspecified() {
		bound = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bound.Port())
	}
	return bound.String()
}

// hostIdentities returns what the certificate must name for tools such as curl to accept it.
func hostIdentities() (names []string, addresses []net.IP) {
	names = []string{"localhost"}
	if hostname, err := os.Hostname(); err == nil {
		names = append(names, hostname)
	}
	own, _ := net.InterfaceAddrs()
	for _, address := range own {
		if cidr, ok := address.(*net.IPNet); ok {
			addresses = append(addresses, cidr.IP)
		}
	}
	return names, addresses
}

// keepLeading begins a new term whenever a commit fails, since only loading again tells what that commit did.
func (r *running) keepLeading(ctx context.Context) error {
	etcd, err := store.StartEtcd(ctx, store.EtcdConfig{Dir: r.dir.file(etcdDir), Log: r.Log, Fatal: func(err error) {
		r.Log.Error("stopping; workloads keep running", "error", nameFullDisk(r.dir.path, err))
		os.Exit(1)
	}})
	if err != nil {
		return err
	}
	defer etcd.Close()
	for served := false; ; {
		err := r.lead(ctx, etcd, func() { served = true })
		if !served || !wake.Sleep(ctx, time.Second) {
			return err
		}
		r.Log.Error("reloading the cluster's state", "error", nameFullDisk(r.dir.path, err))
	}
}

func (r *running) lead(ctx context.Context, etcd *store.Etcd, opened func()) error {
	term, err := etcd.Lead(ctx, r.Name)
	if err != nil {
		return err
	}
	tables, err := store.Open(ctx, state.Schema, term)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return tables.Run(ctx) })
	group.Go(func() error {
		controller, err := control.New(ctx, tables, control.Config{Log: r.Log, Range: r.Range})
		if err != nil {
			return err
		}
		group.Go(func() error { return controller.Run(ctx) })
		r.front.Seat(server.NewLeader(ctx, server.Config{Store: tables, Control: controller, Log: r.Log, CheckDisk: r.dir.checkDisk}))
		if err := tables.Changed.Until(ctx, func() bool { return r.nodeIsUp(tables) }); err != nil {
			return err
		}
		if !r.identity.Served {
			r.identity.Served = true
			if err := r.dir.saveIdentity(r.identity); err != nil {
				return err
			}
		}
		r.front.Open()
		if err := r.writeAdminFile(ctx, controller); err != nil {
			return err
		}
		opened()
		r.Log.Info("ready", "node", r.Name, "address", "https://"+r.address, "config", r.dir.file(client.AdminFile))
		_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // it does nothing outside systemd
		return nil
	})
	return group.Wait()
}

func (r *running) nodeIsUp(tables *store.Store) (up bool) {
	tables.Read(func(v *store.View) {
		node := state.Nodes.Get(v, r.Name)
		up = node != nil && node.State == api.NodeUp
	})
	return up
}

// writeAdminFile keeps the token that the file has. Deleting the file is therefore how the token is replaced.
func (r *running) writeAdminFile(ctx context.Context, controller *control.Controller) (err error) {
	path := r.dir.file(client.AdminFile)
	old, _ := client.ReadConfig(path)
	config := client.Config{Address: "https://" + r.address, CA: r.authority.PEM()}
	if config.Token, err = controller.EnsureToken(ctx, "admin", old.Token); err != nil {
		return err
	}
	if config == old {
		return os.Chtimes(path, time.Time{}, time.Now()) // for those who watch it, and it needs no free space
	}
	content, _ := json.MarshalIndent(config, "", "  ")
	return atomicfile.Write(path, append(content, '\n'), atomicfile.SurvivePowerCut)
}
