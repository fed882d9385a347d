package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// NewToken returns a bearer token. Its prefix lets secret scanners find a leaked one.
func NewToken() string { return "hostler_" + strings.ToLower(rand.Text()) }

// HashToken returns the form in which a token is stored. A token is 128 random
// bits, so a plain hash cannot be reversed by guessing.
func HashToken(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}
