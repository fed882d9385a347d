package store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

func init() {
	// etcd allocates two segments ahead. Its own 64 MB suit larger databases than ours.
	wal.SegmentSizeBytes = 16 << 20
}

// Etcd is a client of etcd, and the member that runs in this process if there is one.
type Etcd struct {
	config EtcdConfig
	client *clientv3.Client
	// embedded, member and peers are nil for an external etcd.
	embedded *embed.Etcd
	member   *etcdserver.EtcdServer
	peers    http.Handler
	dialers  []*http.Transport

	stop    context.CancelFunc
	running sync.WaitGroup
	changed wake.Broadcast
	mu      sync.Mutex
	leader  Leader
	// madeRoom is when makeRoom last began.
	madeRoom time.Time
	// compacted belongs to the goroutine in maintain.
	compacted int64
}

// EtcdConfig describes a server's etcd.
type EtcdConfig struct {
	// Name is the server's, and Address its HOST:PORT.
	Name, Address string
	Log           *slog.Logger
	// LeaderChanged, if set, is called after each change of Leader.
	LeaderChanged func()

	// URLs and TLS reach an external etcd. The rest is for an embedded one.
	URLs []string
	TLS  *tls.Config
	// Client, if set, is of an external etcd, in place of those.
	Client *clientv3.Client

	Dir string
	// Join holds all members, this one too, if it starts for the first time in a cluster that exists.
	Join []link.Member
	// Known holds the addresses of the servers that were last heard of.
	Known []string
	// Epoch is that of the restore from which it founds a cluster. Members from before that are of another, even at the same address.
	Epoch int64
	// alone has it drop all other members.
	alone bool
	// The files hold what it shows to other members, and whom it trusts. It asks for PeerName when it dials them.
	CertificateFile, KeyFile, PeerName string
	// PeerTLS, if set, takes the place of those files as soon as the member runs.
	PeerTLS *tls.Config
	// Fatal is called, and must not return, when etcd cannot go on, as on a full disk.
	Fatal func(error)
}

// HasMember reports whether an embedded member has started in dir.
func HasMember(dir string) bool { return wal.Exist(filepath.Join(dir, "member", "wal")) }

// OpenEtcd starts an embedded member, or connects to an external etcd. It does not wait for a quorum.
func OpenEtcd(config EtcdConfig) (e *Etcd, err error) {
	e = &Etcd{config: config}
	watch := e.watchLeaderKey
	switch {
	case config.Client != nil:
		e.client = config.Client
	case len(config.URLs) > 0:
		e.client, err = clientv3.New(clientv3.Config{
			Endpoints: config.URLs, TLS: config.TLS, Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
			DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
		})
	default:
		watch, err = e.watchRaft, e.embed()
	}
	if err != nil {
		return nil, err
	}
	e.reserveGrowth()
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	e.running.Go(func() { watch(ctx) })
	e.running.Go(func() { e.maintain(ctx) })
	return e, nil
}

func peerURL(address string) string { return "https://" + address }

// embed starts a member that listens on no socket. Its client is in this process, and other members come through Peers.
func (e *Etcd) embed() (err error) {
	c, config := embed.NewConfig(), e.config
	c.Name, c.Dir = config.Name, config.Dir
	c.ListenClientUrls, c.AdvertiseClientUrls, c.ListenPeerUrls = nil, nil, nil
	c.AdvertisePeerUrls = []url.URL{{Scheme: "https", Host: config.Address}}
	c.PeerTLSInfo = transport.TLSInfo{CertFile: config.CertificateFile, KeyFile: config.KeyFile, TrustedCAFile: config.CertificateFile, ServerName: config.PeerName}
	if c.InitialCluster = c.InitialClusterFromName(c.Name); len(config.Join) > 0 {
		c.ClusterState = embed.ClusterStateFlagExisting
		for i, member := range config.Join {
			if member.Address != config.Address {
				c.InitialCluster += fmt.Sprintf(",.%d=%s", i, peerURL(member.Address)) // only our own name is looked at
			}
		}
	}
	if c.ForceNewCluster = config.alone; config.Epoch != 0 {
		c.InitialClusterToken = fmt.Sprint("restore-", config.Epoch)
	}
	c.EnableGRPCGateway = false
	c.MaxTxnOps, c.MaxRequestBytes = uint(embeddedRoom.Rows), uint(2*embeddedRoom.Bytes)
	// Its check refuses every change for five seconds after a member has connected. RemoveMember has its own.
	c.StrictReconfigCheck, c.MaxLearners = false, 4
	c.SnapshotCount, c.SnapshotCatchUpEntries = 2000, 300 // those are kept in memory, and one may hold 500 rows
	c.BackendBatchInterval = time.Second                  // its log is what makes a write durable, and each tick costs an idle machine CPU
	log := zap.New(etcdLog{config: config})
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(log)
	if err := exemptFromProxy(config); err != nil {
		return err
	}
	if e.embedded, err = startContained(c); err != nil {
		return fmt.Errorf("start etcd in %s: %w", config.Dir, err)
	}
	if e.member = e.embedded.Server; config.PeerTLS != nil {
		peers := config.PeerTLS.Clone()
		peers.ServerName = config.PeerName
		if e.dialers, err = dialPeersWith(e.member, peers); err != nil {
			e.embedded.Close()
			return err
		}
	}
	e.client, e.peers = v3client.New(e.member), etcdhttp.NewPeerHandler(log, e.member)
	return nil
}

// startContained reports the panic with which etcd meets some damaged files, such as an empty log.
func startContained(config *embed.Config) (started *embed.Etcd, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("its files are damaged (%v); workloads keep running; put the directory back, or remove this server and join it again", fault)
		}
	}()
	return embed.StartEtcd(config)
}

// Peers returns the handler of other members' requests, whose senders the caller must have checked. It is nil for an external etcd.
func (e *Etcd) Peers() http.Handler { return e.peers }

// Stopped is closed when the embedded member has stopped by itself, as when it has been removed.
func (e *Etcd) Stopped() <-chan struct{} {
	if e.member == nil {
		return nil
	}
	return e.member.StopNotify()
}

// Close stops the member, which first hands its leadership on.
func (e *Etcd) Close() {
	e.stop()
	e.running.Wait()
	_ = e.client.Close()
	if e.embedded != nil {
		e.embedded.Close()
	}
	for _, dialer := range e.dialers {
		dialer.CloseIdleConnections()
	}
}

// Settle returns the value under a name beside the tables. If there is none yet, it stores the one proposed, unless that is empty.
func (e *Etcd) Settle(ctx context.Context, name, proposed string) (string, error) {
	value, err := e.settle(ctx, name, proposed)
	if errors.Is(err, rpctypes.ErrNoSpace) {
		e.makeRoom(ctx)
		value, err = e.settle(ctx, name, proposed)
	}
	switch {
	case errors.Is(err, rpctypes.ErrNoSpace):
		return "", fmt.Errorf("%w; start etcd with a higher --quota-backend-bytes", err)
	case err != nil:
		return "", fmt.Errorf("etcd at %s does not answer: %w", strings.Join(e.config.URLs, ", "), e.diagnose(err))
	}
	return value, nil
}

func (e *Etcd) settle(ctx context.Context, name, proposed string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	key := keyPrefix + name
	var store []clientv3.Op
	if proposed != "" {
		store = append(store, clientv3.OpPut(key, proposed))
	}
	response, err := e.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).Then(store...).Else(clientv3.OpGet(key)).Commit()
	if err != nil {
		return "", err
	}
	if response.Succeeded {
		return proposed, nil
	}
	return string(response.Responses[0].GetResponseRange().Kvs[0].Value), nil
}

// diagnose looks for the cause behind a timeout, which is all that the client reports of a refused connection or certificate.
func (e *Etcd) diagnose(timeout error) error {
	probe := &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{TLSClientConfig: e.config.TLS, DisableKeepAlives: true}}
	for _, endpoint := range e.config.URLs {
		response, err := probe.Get(endpoint + "/version")
		if err != nil {
			return fmt.Errorf("%w; check --etcd, --etcd-ca, --etcd-cert and --etcd-key", err)
		}
		_ = response.Body.Close()
	}
	return fmt.Errorf("%w; it may have no quorum", timeout)
}

// etcdLog passes etcd's errors on to our log, and drops its chatter.
type etcdLog struct{ config EtcdConfig }

func (l etcdLog) Enabled(level zapcore.Level) bool  { return level >= zapcore.ErrorLevel }
func (l etcdLog) With([]zapcore.Field) zapcore.Core { return l }
func (l etcdLog) Sync() error                       { return nil }

func (l etcdLog) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if l.Enabled(entry.Level) {
		return checked.AddCore(entry, l)
	}
	return checked
}

func (l etcdLog) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	switch entry.Message {
	case "failed to update storage version": // a new database says so until its first flush, and then does it
		return nil
	case "bootstrap failed": // OpenEtcd returns the same error
		return nil
	}
	failure := fmt.Errorf("etcd: %s", entry.Message)
	for _, field := range fields {
		if cause, ok := field.Interface.(error); ok {
			failure = fmt.Errorf("%w: %w", failure, cause)
		}
	}
	if entry.Level >= zapcore.PanicLevel {
		l.config.Fatal(failure)
	}
	l.config.Log.Error(failure.Error())
	return nil
}
