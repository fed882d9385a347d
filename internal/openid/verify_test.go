//go:build linux

package openid_test

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/isolated"
	"github.com/hostler/hostler/internal/openid"
)

func TestMain(m *testing.M) { isolated.Main(m.Run) }

// startIssuer runs one whose keys a handler serves.
func startIssuer(t *testing.T, keys http.HandlerFunc) api.Issuer {
	mux := http.NewServeMux()
	mux.Handle("/keys", keys)
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
	})
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	return api.Issuer{URL: server.URL, CA: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))}
}

// signed returns a token under a new key, and that key.
func signed(t *testing.T, issuer api.Issuer) (string, *jose.JSONWebKey) {
	public, private, _ := ed25519.GenerateKey(nil)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, nil)
	if err != nil {
		t.Fatal(err)
	}
	signature, _ := signer.Sign(fmt.Appendf(nil, `{"iss": %q, "aud": "hostler", "exp": %d}`, issuer.URL, time.Now().Unix()+3600))
	token, _ := signature.CompactSerialize()
	return token, &jose.JSONWebKey{Key: public}
}

func TestANewKeyIsFetchedWhenItIsFirstMet(t *testing.T) {
	var current atomic.Pointer[jose.JSONWebKey]
	issuer := startIssuer(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{*current.Load()}})
	})
	var verifier openid.Verifier
	for range 2 {
		token, key := signed(t, issuer)
		current.Store(key)
		_, err := verifier.Verify(t.Context(), issuer, "hostler", token)
		// The library shares a fetch that has only just ended.
		for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); {
			_, err = verifier.Verify(t.Context(), issuer, "hostler", token)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnIssuerThatMisbehavesIsUnavailable(t *testing.T) {
	for want, keys := range map[string]http.HandlerFunc{
		"too large": func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 64<<10))
			}
		},
		"not HTTPS": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "http://"+r.Host+"/keys", http.StatusFound)
		},
		"500": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, strings.Repeat("a long page\n", 5000), http.StatusInternalServerError)
		},
	} {
		issuer := startIssuer(t, keys)
		token, _ := signed(t, issuer)
		_, err := new(openid.Verifier).Verify(t.Context(), issuer, "hostler", token)
		if !errors.Is(err, openid.ErrUnavailable) || !strings.Contains(err.Error(), want) || len(err.Error()) > 400 {
			t.Errorf("got %v, want a short error with %q", err, want)
		}
	}
}

func TestClaimsReadAsText(t *testing.T) {
	var claims openid.Claims
	if err := json.Unmarshal([]byte(`{"id": 12345678901234567890, "yes": true, "none": null, "list": ["a", 1, null, {}, "null"],
		"https://example.com/groups": ["b"], "realm": {"roles": ["c"]}}`), &claims); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][]string{
		"id": {"12345678901234567890"}, "yes": {"true"}, "list": {"a", "1", "null"}, "https://example.com/groups": {"b"}, "realm.roles": {"c"},
		"none": nil, "realm": nil, "absent": nil, "id.inner": nil,
	} {
		if got := claims.Values(name); !slices.Equal(got, want) {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
