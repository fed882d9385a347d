package auth

import (
	"bytes"
	"errors"
	"strings"
	"testing"
)

func TestASealedValueOpensOnlyUnderItsNameAndKey(t *testing.T) {
	var ours, theirs Sealer
	if _, err := ours.Seal("a", nil); !errors.Is(err, ErrNoKey) {
		t.Fatalf("without a key: %v", err)
	}
	ours.SetKey(SealingKey(strings.Repeat("k", MinSealingKey)))
	theirs.SetKey(SealingKey(strings.Repeat("x", MinSealingKey)))
	seal := func(s *Sealer, name, value string) []byte {
		sealed, err := s.Seal(name, []byte(value))
		if err != nil {
			t.Fatal(err)
		}
		return sealed
	}
	const value = "hush\x00\xff"
	sealed := seal(&ours, "a", value)
	if opened, err := ours.Open("a", sealed); err != nil || string(opened) != value || !bytes.Equal(sealed, seal(&ours, "a", value)) {
		t.Fatalf("it opens as %q, %v, or seals in two ways", opened, err)
	}
	for _, other := range [][]byte{seal(&ours, "b", value), seal(&ours, "ah", value[1:]), seal(&ours, "a", "other"), seal(&theirs, "a", value)} {
		if bytes.Equal(other[markSize+labelSize:][:nonceSize], sealed[markSize+labelSize:][:nonceSize]) {
			t.Error("a nonce is used twice")
		}
	}
	for _, wrong := range [][]byte{seal(&ours, "b", value), seal(&theirs, "a", value), sealed[:len(sealed)-1], nil} {
		if _, err := ours.Open("a", wrong); err == nil {
			t.Errorf("%x opens", wrong)
		}
	}
}

func TestResealingNeedsNoNameAndTouchesNothingElse(t *testing.T) {
	var sealer, before, after Sealer
	old, next := NewSealingKey(), NewSealingKey()
	before.SetKey(old)
	after.SetKey(next)
	sealed, _ := before.Seal("a", []byte("hush"))
	want, _ := after.Seal("a", []byte("hush"))
	sealer.Hold(old, next)
	sealer.Use(next.Fingerprint())
	if got := sealer.Reseal(sealed); !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if sealer.Hold(next); !bytes.Equal(sealer.Reseal(sealed), want) {
		t.Error("what a request still carries is lost with the old key")
	}
	for _, other := range [][]byte{nil, []byte("text"), want, sealed[:markSize], sealed[:len(sealed)-1]} {
		if sealer.Reseal(other) != nil {
			t.Errorf("%x is replaced", other)
		}
	}
	if _, err := before.Open("a", want); err == nil {
		t.Error("the old key opens it")
	}
}
