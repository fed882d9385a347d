package auth_test

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/fuzz"
)

// A token survives the white space of copying, and no other change gives a token that says something else.
func FuzzJoinTokens(f *testing.F) {
	word := rapid.StringMatching(`[!-~é]{1,20}`)
	fuzz.Run(f, 1000, func(t *rapid.T) {
		token := auth.JoinToken{Servers: rapid.SliceOfN(word, 1, 4).Draw(t, "servers"), Fingerprint: word.Draw(t, "fingerprint"), Secret: word.Draw(t, "secret"), Server: rapid.Bool().Draw(t, "server")}
		text := fuzz.Text(token.String()).Draw(t, "text")
		got, err := auth.ParseJoinToken(text)
		if intact := strings.Join(strings.Fields(text), "") == token.String(); intact != (err == nil) || intact && !reflect.DeepEqual(got, token) {
			t.Fatalf("%q, which was %+v, is %+v, %v", text, token, got, err)
		}
	})
}
