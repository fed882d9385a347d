package acme

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"sync"

	"github.com/caddyserver/certmagic"
	protocol "github.com/mholt/acmez/v3/acme"

	"github.com/hostler/hostler/internal/link"
)

// storage is a Client as certmagic sees it. Storing a challenge is how certmagic shares that with other machines.
type storage struct {
	client *Client
	*locks
}

func isChallenge(key string) bool { return path.Base(path.Dir(key)) == "challenge_tokens" }

func (s storage) Store(ctx context.Context, key string, value []byte) error {
	if !isChallenge(key) {
		return s.client.Save(ctx, key, value)
	}
	var challenge protocol.Challenge
	if err := json.Unmarshal(value, &challenge); err != nil {
		return err
	}
	return s.client.Present(ctx, challenge.Identifier.Value, link.Challenge{Path: challenge.HTTP01ResourcePath(), Answer: challenge.KeyAuthorization})
}

func (s storage) Load(_ context.Context, key string) ([]byte, error) { return s.client.Load(key) }

func (s storage) Delete(ctx context.Context, key string) error {
	if isChallenge(key) {
		return nil // it goes with the end of its order
	}
	return s.client.Save(ctx, key, nil)
}

func (s storage) Exists(_ context.Context, key string) bool {
	_, err := s.client.Load(key)
	return err == nil
}

// List and Stat serve only to find an account whose e-mail address is not given.
func (storage) List(context.Context, string, bool) ([]string, error) {
	return nil, errors.ErrUnsupported
}

func (storage) Stat(context.Context, string) (certmagic.KeyInfo, error) {
	return certmagic.KeyInfo{}, errors.ErrUnsupported
}

// locks needs only memory, because only the leader orders. Certmagic takes one lock, to register the account.
type locks struct{ mu sync.Mutex }

func (l *locks) Lock(context.Context, string) error {
	l.mu.Lock()
	return nil
}

func (l *locks) Unlock(context.Context, string) error {
	l.mu.Unlock()
	return nil
}
