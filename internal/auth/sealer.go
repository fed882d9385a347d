package auth

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// MinSealingKey is the fewest bytes that a sealing key may have.
const MinSealingKey = 32

// ErrNoKey is what a Sealer says until it has been given its key.
var ErrNoKey = errors.New("the leading server lacks the key of the cluster's secrets; start a server that has it, or give this one a copy of that server's secret.key, in its data directory or with --secret-key")

// A SealingKey is text of at least MinSealingKey bytes. Space around it does not count.
type SealingKey []byte

// NewSealingKey returns a random key.
func NewSealingKey() SealingKey { return SealingKey(rand.Text() + rand.Text() + "\n") }

func (k SealingKey) derive(purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, bytes.TrimSpace(k), nil, "hostler "+purpose, 32) // only a longer output can fail
	return key
}

// Fingerprint tells keys apart, and may be known to all.
func (k SealingKey) Fingerprint() string { return hex.EncodeToString(k.derive("fingerprint")) }

// A sealed value is its key's mark, the digest of its name, a nonce, and the ciphertext.
// So it can be told from other bytes, and sealed again, by one who does not know what it is.
const (
	markSize  = 12
	labelSize = 16
	nonceSize = 12
)

func labelOf(name string) []byte {
	sum := sha256.Sum256([]byte(name))
	return sum[:labelSize]
}

// A readyKey is a key with what is derived from it.
type readyKey struct {
	key            SealingKey
	fingerprint    string
	mark, nonceKey []byte
	aead           cipher.AEAD
}

func (k SealingKey) ready() *readyKey {
	block, _ := aes.NewCipher(k.derive("cipher")) // these fail only for other sizes
	aead, _ := cipher.NewGCM(block)
	return &readyKey{key: k, fingerprint: k.Fingerprint(), mark: k.derive("mark")[:markSize], nonceKey: k.derive("nonce"), aead: aead}
}

func (k *readyKey) seal(label, value []byte) []byte {
	hash := hmac.New(sha256.New, k.nonceKey)
	hash.Write(label)
	hash.Write(value)
	nonce := hash.Sum(nil)[:nonceSize]
	return k.aead.Seal(slices.Concat(k.mark, label, nonce), nonce, value, label)
}

func (k *readyKey) open(sealed []byte) (label, value []byte, ok bool) {
	rest, ours := bytes.CutPrefix(sealed, k.mark)
	if !ours || len(rest) < labelSize+nonceSize {
		return nil, nil, false
	}
	label, rest = rest[:labelSize], rest[labelSize:]
	value, err := k.aead.Open(nil, rest[:nonceSize], rest[nonceSize:], label)
	return label, value, err == nil
}

// A Sealer encrypts what must not be readable from etcd. It seals with one key, and opens with all that it holds. The zero Sealer has none.
type Sealer struct {
	mu sync.RWMutex
	// inUse is the fingerprint of the key that seals, which need not be held yet.
	inUse string
	held  []*readyKey
	// former holds the keys that were dropped last. A request that is under way may still carry what they sealed.
	former []*readyKey
}

// SetKey gives the Sealer one key, and has it use that.
func (s *Sealer) SetKey(key SealingKey) {
	s.Hold(key)
	s.Use(key.Fingerprint())
}

// Hold replaces the keys.
func (s *Sealer) Hold(keys ...SealingKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dropped := s.held
	s.held = nil
	for _, key := range keys {
		ready := key.ready()
		s.held = append(s.held, ready)
		dropped = slices.DeleteFunc(dropped, func(k *readyKey) bool { return k.fingerprint == ready.fingerprint })
	}
	if len(dropped) > 0 {
		s.former = dropped
	}
}

// Held returns the keys.
func (s *Sealer) Held() (keys []SealingKey) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, held := range s.held {
		keys = append(keys, held.key)
	}
	return keys
}

// Use names the key that seals from now on.
func (s *Sealer) Use(fingerprint string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse = fingerprint
}

// InUse returns what Use was given last.
func (s *Sealer) InUse() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.inUse
}

// keys returns the key that seals, or nil, and all that open.
func (s *Sealer) keys() (sealing *readyKey, opening []*readyKey) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if at := slices.IndexFunc(s.held, func(k *readyKey) bool { return k.fingerprint == s.inUse }); at >= 0 {
		sealing = s.held[at]
	}
	return sealing, slices.Concat(s.held, s.former)
}

// Key returns the key that seals, or nil. A rotation replaces it, so nothing that must last may be derived from it.
func (s *Sealer) Key() SealingKey {
	if key, _ := s.keys(); key != nil {
		return key.key
	}
	return nil
}

// Seal encrypts a value, which then opens only under the same name. The nonce is a keyed hash of both, so under
// one key two results are equal exactly if name and value are, and nobody without the key can test a guess.
// A rotation finds the result in any []byte of any row, and replaces it: keep it in no other form, and hash it into nothing that must last.
func (s *Sealer) Seal(name string, value []byte) ([]byte, error) {
	key, _ := s.keys()
	if key == nil {
		return nil, ErrNoKey
	}
	return key.seal(labelOf(name), value), nil
}

// Open is the inverse of Seal.
func (s *Sealer) Open(name string, sealed []byte) ([]byte, error) {
	sealing, opening := s.keys()
	for _, key := range opening {
		if label, value, ok := key.open(sealed); ok && bytes.Equal(label, labelOf(name)) {
			return value, nil
		}
	}
	if sealing == nil {
		return nil, ErrNoKey
	}
	return nil, fmt.Errorf("%s is damaged, or was sealed under another key than this server's; set it again", name)
}

// Reseal returns what Seal would now, if the bytes were sealed with another of the Sealer's keys. For all other bytes it returns nil.
func (s *Sealer) Reseal(data []byte) []byte {
	sealing, opening := s.keys()
	if sealing == nil || bytes.HasPrefix(data, sealing.mark) {
		return nil
	}
	for _, key := range opening {
		if label, value, ok := key.open(data); ok {
			return sealing.seal(label, value)
		}
	}
	return nil
}
