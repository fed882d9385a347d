// Package fakeetcd is as much of an external etcd as the store uses, in memory and with no sockets,
// so that the real election and the real guard on commits can run on fake time.
package fakeetcd

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// A Cluster never fails or forgets by itself. Faults are on the way to it.
type Cluster struct {
	changed wake.Broadcast

	mu       sync.Mutex
	revision int64
	// values keeps a deleted key, with a CreateRevision of 0.
	values    map[string]*mvccpb.KeyValue
	leases    map[int64]*lease
	lastLease int64
}

type lease struct {
	ttl    time.Duration
	expiry *time.Timer
}

// New returns an empty cluster.
func New() *Cluster {
	return &Cluster{values: map[string]*mvccpb.KeyValue{}, leases: map[int64]*lease{}}
}

// A Call is a kind of request. News is the renewal of a lease or the event of a watch, by which a server learns that it leads no more.
type Call string

// The kinds.
const (
	Read  Call = "read"
	Write Call = "write"
	News  Call = "news"
)

// A Path carries a request to etcd, and its answer back. If it fails, it may have called serve, or do so later, or never.
type Path func(ctx context.Context, call Call, serve func()) error

// Open returns a server's client.
func (c *Cluster) Open(config store.EtcdConfig, path Path) (*store.Etcd, error) {
	own := client{cluster: c, path: path}
	config.Client = clientv3.NewCtxClient(context.Background())
	config.Client.KV, config.Client.Lease, config.Client.Watcher = clientv3.NewKVFromKVClient(own, nil), own, own
	return store.OpenEtcd(config)
}

func (c *Cluster) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: c.revision} }

func (c *Cluster) holds(compare *pb.Compare) bool {
	value := c.values[string(compare.Key)]
	if value.GetCreateRevision() == 0 {
		value = nil
	}
	switch {
	case compare.Result != pb.Compare_EQUAL:
	case compare.Target == pb.Compare_MOD:
		return value.GetModRevision() == compare.GetModRevision()
	case compare.Target == pb.Compare_CREATE:
		return value.GetCreateRevision() == compare.GetCreateRevision()
	case compare.Target == pb.Compare_VALUE:
		return value != nil && bytes.Equal(value.Value, compare.GetValue())
	}
	panic("fakeetcd lacks the comparison " + compare.String())
}

// transact writes at the present revision.
func (c *Cluster) transact(txn *pb.TxnRequest) *pb.TxnResponse {
	response, operations := &pb.TxnResponse{Header: c.header()}, txn.Failure
	if response.Succeeded = !slices.ContainsFunc(txn.Compare, func(compare *pb.Compare) bool { return !c.holds(compare) }); response.Succeeded {
		operations = txn.Success
	}
	for _, operation := range operations {
		answer := &pb.ResponseOp{}
		switch request := operation.Request.(type) {
		case *pb.RequestOp_RequestPut:
			put, created := request.RequestPut, c.values[string(request.RequestPut.Key)].GetCreateRevision()
			if created == 0 {
				created = c.revision
			}
			c.values[string(put.Key)] = &mvccpb.KeyValue{Key: put.Key, Value: put.Value, Lease: put.Lease, CreateRevision: created, ModRevision: c.revision}
		case *pb.RequestOp_RequestDeleteRange:
			c.delete(request.RequestDeleteRange.Key)
		case *pb.RequestOp_RequestTxn:
			answer.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: c.transact(request.RequestTxn)}
		default:
			panic("fakeetcd lacks the operation " + operation.String())
		}
		response.Responses = append(response.Responses, answer)
	}
	return response
}

// lacksLease reports whether a transaction could put a key under a lease that has ended, for which etcd refuses it.
func (c *Cluster) lacksLease(txn *pb.TxnRequest) bool {
	return slices.ContainsFunc(txn.Success, func(operation *pb.RequestOp) bool {
		id := operation.GetRequestPut().GetLease()
		return id != 0 && c.leases[id] == nil
	})
}

func (c *Cluster) delete(key []byte) {
	c.values[string(key)] = &mvccpb.KeyValue{Key: key, ModRevision: c.revision}
}

func (c *Cluster) revoke(id int64) {
	if ended := c.leases[id]; ended != nil {
		ended.expiry.Stop()
		delete(c.leases, id)
		c.revision++
		for _, value := range c.values {
			if value.Lease == id {
				c.delete(value.Key)
			}
		}
		c.changed.Notify()
	}
}

// A client has only the methods that the store calls. The others are those of nil interfaces.
type client struct {
	pb.KVClient
	clientv3.Lease
	clientv3.Watcher
	cluster *Cluster
	path    Path
}

func ask[T any](ctx context.Context, c client, call Call, serve func(*Cluster) T) (none T, err error) {
	answer := new(T)
	if err := c.path(ctx, call, func() {
		c.cluster.mu.Lock()
		defer c.cluster.mu.Unlock()
		*answer = serve(c.cluster)
	}); err != nil {
		return none, err
	}
	return *answer, nil
}

func (c client) Close() error { return nil }

// Range answers in one page.
func (c client) Range(ctx context.Context, request *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	return ask(ctx, c, Read, func(c *Cluster) *pb.RangeResponse {
		response, keys := &pb.RangeResponse{Header: c.header()}, []string{string(request.Key)}
		if request.RangeEnd != nil {
			keys = slices.DeleteFunc(slices.Sorted(maps.Keys(c.values)), func(key string) bool { return key < string(request.Key) || key >= string(request.RangeEnd) })
		}
		for _, key := range keys {
			if value := c.values[key]; value.GetCreateRevision() != 0 {
				response.Kvs = append(response.Kvs, value)
			}
		}
		return response
	})
}

func (c client) Txn(ctx context.Context, request *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	response, err := ask(ctx, c, Write, func(c *Cluster) *pb.TxnResponse {
		if c.lacksLease(request) {
			return nil
		}
		defer c.changed.Notify()
		c.revision++
		return c.transact(request)
	})
	if err == nil && response == nil {
		err = rpctypes.ErrLeaseNotFound
	}
	return response, err
}

func (client) Compact(context.Context, *pb.CompactionRequest, ...grpc.CallOption) (*pb.CompactionResponse, error) {
	return &pb.CompactionResponse{}, nil
}

func (c client) Grant(ctx context.Context, seconds int64) (*clientv3.LeaseGrantResponse, error) {
	return ask(ctx, c, Write, func(c *Cluster) *clientv3.LeaseGrantResponse {
		c.lastLease++
		id, ttl := c.lastLease, time.Duration(seconds)*time.Second
		c.leases[id] = &lease{ttl, time.AfterFunc(ttl, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.revoke(id)
		})}
		return &clientv3.LeaseGrantResponse{ID: clientv3.LeaseID(id), TTL: seconds}
	})
}

func (c client) Revoke(ctx context.Context, id clientv3.LeaseID) (*clientv3.LeaseRevokeResponse, error) {
	return ask(ctx, c, Write, func(c *Cluster) *clientv3.LeaseRevokeResponse {
		c.revoke(int64(id))
		return &clientv3.LeaseRevokeResponse{}
	})
}

// KeepAlive closes its channel when the lease has ended, or has not been renewed for as long as it lasts.
func (c client) KeepAlive(ctx context.Context, id clientv3.LeaseID) (<-chan *clientv3.LeaseKeepAliveResponse, error) {
	ended := make(chan *clientv3.LeaseKeepAliveResponse)
	go func() {
		defer close(ended)
		for until := time.Now().Add(5 * time.Second); time.Now().Before(until); {
			patient, cancel := context.WithDeadline(ctx, until)
			ttl, err := ask(patient, c, News, func(c *Cluster) time.Duration {
				if renewed := c.leases[int64(id)]; renewed != nil {
					renewed.expiry.Reset(renewed.ttl)
					return renewed.ttl
				}
				return 0
			})
			if cancel(); err == nil {
				until = time.Now().Add(ttl)
			}
			if !wake.Sleep(ctx, max(ttl/3, 100*time.Millisecond)) {
				return
			}
		}
	}()
	return ended, nil
}

// Watch is of one key, and tells only the latest of several changes.
func (c client) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	changes, from := make(chan clientv3.WatchResponse), clientv3.OpGet(key, options...).Rev()
	go func() {
		defer close(changes)
		var value *mvccpb.KeyValue
		for c.cluster.changed.Until(ctx, func() bool {
			c.cluster.mu.Lock()
			defer c.cluster.mu.Unlock()
			value = c.cluster.values[key]
			return value.GetModRevision() >= from
		}) == nil && c.path(ctx, News, func() {}) == nil {
			from = value.ModRevision + 1
			changes <- clientv3.WatchResponse{Events: []*clientv3.Event{{Kv: value}}}
		}
	}()
	return changes
}
