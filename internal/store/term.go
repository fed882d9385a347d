package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	keyPrefix  = "/hostler/"
	leaderKey  = keyPrefix + "leader"
	dataPrefix = keyPrefix + "data/"
	// commitTimeout bounds how long a write waits for a disk or a quorum.
	commitTimeout = 20 * time.Second
	loadPage      = 5000
)

// A Term is the right to write, which lasts until another server takes the
// leader key. It is a Backend whose every commit is guarded by that key.
type Term struct {
	client *clientv3.Client
	// revision is that of the write that made this server the leader.
	revision int64
}

// Lead begins a term for the named server, and thereby ends the one before.
func (e *Etcd) Lead(ctx context.Context, server string) (*Term, error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	response, err := e.client.Put(ctx, leaderKey, server)
	if err != nil {
		return nil, fmt.Errorf("take the leader key in etcd: %w", err)
	}
	return &Term{client: e.client, revision: response.Header.Revision}, nil
}

// Load implements Backend. Nobody else writes during the term, so its pages are consistent.
func (t *Term) Load(ctx context.Context) (map[string][]byte, error) {
	values := map[string][]byte{}
	for from := dataPrefix; ; {
		page, err := t.client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(dataPrefix)), clientv3.WithLimit(loadPage))
		if err != nil {
			return nil, err
		}
		for _, pair := range page.Kvs {
			values[strings.TrimPrefix(string(pair.Key), dataPrefix)] = pair.Value
			from = string(pair.Key) + "\x00"
		}
		if !page.More {
			return values, nil
		}
	}
}

// Commit implements Backend.
func (t *Term) Commit(ctx context.Context, writes []Write) error {
	operations := make([]clientv3.Op, len(writes))
	for i, write := range writes {
		if write.Value == nil {
			operations[i] = clientv3.OpDelete(dataPrefix + write.Key)
		} else {
			operations[i] = clientv3.OpPut(dataPrefix+write.Key, string(write.Value))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	response, err := t.client.Txn(ctx).
		If(clientv3.Compare(clientv3.ModRevision(leaderKey), "=", t.revision)).
		Then(operations...).Commit()
	if err != nil {
		return fmt.Errorf("commit to etcd: %w", err)
	}
	if !response.Succeeded {
		return errors.New("another server has taken the lead")
	}
	return nil
}
