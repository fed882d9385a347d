package store

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

func init() {
	// etcd allocates two segments ahead. Its own 64 MB suit larger databases than ours.
	wal.SegmentSizeBytes = 16 << 20
}

// Etcd is a running etcd and a client of it.
type Etcd struct {
	server *embed.Etcd
	client *clientv3.Client
}

// EtcdConfig describes an embedded etcd.
type EtcdConfig struct {
	Dir string
	Log *slog.Logger
	// Fatal is called, and must not return, when etcd cannot go on, as on a full disk.
	Fatal func(error)
}

// StartEtcd starts an embedded etcd and waits until it takes writes. It listens
// on no socket: the only way in is the client in this process.
func StartEtcd(ctx context.Context, config EtcdConfig) (*Etcd, error) {
	c := embed.NewConfig()
	c.Name, c.Dir = "hostler", config.Dir
	c.ListenClientUrls, c.AdvertiseClientUrls, c.ListenPeerUrls = nil, nil, nil
	c.AdvertisePeerUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:1"}}
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.EnableGRPCGateway = false
	c.AutoCompactionMode, c.AutoCompactionRetention = "revision", "1000"
	c.SnapshotCount, c.SnapshotCatchUpEntries = 2000, 1000
	c.BackendBatchInterval = time.Second // its log is what makes a write durable, and each tick costs an idle machine CPU
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(etcdLog{config: config}))
	server, err := embed.StartEtcd(c)
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", config.Dir, err)
	}
	select {
	case <-server.Server.ReadyNotify():
		return &Etcd{server: server, client: v3client.New(server.Server)}, nil
	case <-ctx.Done():
		server.Server.Stop()
		server.Close()
		return nil, context.Cause(ctx)
	}
}

// Close stops etcd.
func (e *Etcd) Close() {
	_ = e.client.Close()
	e.server.Close()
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
	if entry.Message == "failed to update storage version" {
		return nil // a new database says so until its first flush, and then does it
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
