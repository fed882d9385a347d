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
		if bytes.Equal(other[:12], sealed[:12]) {
			t.Error("a nonce is used twice")
		}
	}
	for _, wrong := range [][]byte{seal(&ours, "b", value), seal(&theirs, "a", value), sealed[:len(sealed)-1], nil} {
		if _, err := ours.Open("a", wrong); err == nil {
			t.Errorf("%x opens", wrong)
		}
	}
}
