package auth_test

import (
	"regexp"
	"testing"

	"github.com/hostler/hostler/internal/auth"
)

func TestNewToken(t *testing.T) {
	if a, b := auth.NewToken(), auth.NewToken(); a == b || !regexp.MustCompile(`^hostler_[a-z2-7]{26,}$`).MatchString(a) {
		t.Errorf("got %s and %s", a, b)
	}
}

// Stored hashes outlive a release, so the function must never change.
func TestHashToken(t *testing.T) {
	if got := auth.HashToken("abc"); got != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Errorf("got %s, want the SHA-256", got)
	}
}
