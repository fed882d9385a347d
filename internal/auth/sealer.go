package auth

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync/atomic"
)

// MinSealingKey is the fewest bytes that a sealing key may have.
const MinSealingKey = 32

// ErrNoKey is what a Sealer says until it has been given its key.
var ErrNoKey = errors.New("the leading server lacks the key of the cluster's secrets; start a server that has it, or give this one a copy of that server's secret.key with --secret-key")

// A SealingKey is text of at least MinSealingKey bytes. Space around it does not count.
type SealingKey []byte

func (k SealingKey) derive(purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, bytes.TrimSpace(k), nil, "hostler "+purpose, 32) // only a longer output can fail
	return key
}

// Fingerprint tells keys apart, and may be known to all.
func (k SealingKey) Fingerprint() string { return hex.EncodeToString(k.derive("fingerprint")) }

// A Sealer encrypts what must not be readable from etcd. The zero Sealer has no key.
type Sealer struct{ key atomic.Pointer[SealingKey] }

// SetKey may be called while the Sealer is in use.
func (s *Sealer) SetKey(key SealingKey) { s.key.Store(&key) }

// Key returns the key, or nil.
func (s *Sealer) Key() SealingKey {
	if key := s.key.Load(); key != nil {
		return *key
	}
	return nil
}

func (k SealingKey) cipher() (cipher.AEAD, error) {
	if k == nil {
		return nil, ErrNoKey
	}
	block, err := aes.NewCipher(k.derive("cipher"))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// Seal encrypts a value, which then opens only under the same name. The nonce is a keyed hash of both,
// so two results are equal exactly if name and value are, and nobody without the key can test a guess.
func (s *Sealer) Seal(name string, value []byte) ([]byte, error) {
	key := s.Key()
	aead, err := key.cipher()
	if err != nil {
		return nil, err
	}
	hash := hmac.New(sha256.New, key.derive("nonce"))
	_, _ = fmt.Fprintf(hash, "%d:%s%s", len(name), name, value) // a hash takes every write
	nonce := hash.Sum(nil)[:aead.NonceSize()]
	return aead.Seal(bytes.Clone(nonce), nonce, value, []byte(name)), nil
}

// Open is the inverse of Seal.
func (s *Sealer) Open(name string, sealed []byte) ([]byte, error) {
	aead, err := s.Key().cipher()
	if err != nil {
		return nil, err
	}
	if size := aead.NonceSize(); len(sealed) >= size {
		if value, err := aead.Open(nil, sealed[:size], sealed[size:], []byte(name)); err == nil {
			return value, nil
		}
	}
	return nil, fmt.Errorf("%s is damaged, or was sealed under another key than this server's; set it again", name)
}
