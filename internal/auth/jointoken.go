package auth

import (
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
)

const joinTokenPrefix = "hostler-join."

// A JoinToken is all that a machine needs to find a cluster, trust it, and be let in.
type JoinToken struct {
	// Servers holds each server's HOST:PORT.
	Servers     []string
	Fingerprint string
	Secret      string
	// Server tells the machine what to prepare for. The cluster goes by its own record.
	Server bool
}

// JoinTokenID returns the name under which a token is listed and revoked.
func JoinTokenID(secret string) string { return HashToken("id:" + secret)[:12] }

func checksum(body string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(body))) }

// String returns the token as one word that needs no quoting. Its checksum tells one that was cut short from a wrong one.
func (t JoinToken) String() string {
	body := base64.RawURLEncoding.EncodeToString([]byte(strings.Join(append([]string{t.Fingerprint, t.Secret, map[bool]string{false: nodeRole, true: serverRole}[t.Server]}, t.Servers...), " ")))
	return joinTokenPrefix + body + "." + checksum(body)
}

// ParseJoinToken is the inverse of String. White space, which copying may have added, is ignored.
func ParseJoinToken(text string) (JoinToken, error) {
	text = strings.Join(strings.Fields(text), "")
	rest, isToken := strings.CutPrefix(text, joinTokenPrefix)
	if !isToken && (text == "" || !strings.HasPrefix(joinTokenPrefix, text)) {
		return JoinToken{}, errors.New("that is not a join token, which starts with " + joinTokenPrefix + "; make one with `hostler node token` on a server")
	}
	body, sum, _ := strings.Cut(rest, ".")
	content, err := base64.RawURLEncoding.DecodeString(body)
	words := strings.Fields(string(content))
	if err != nil || sum != checksum(body) || len(words) < 4 {
		return JoinToken{}, errors.New("the join token is truncated or damaged; copy all of it again")
	}
	return JoinToken{Fingerprint: words[0], Secret: words[1], Server: words[2] == serverRole, Servers: words[3:]}, nil
}
