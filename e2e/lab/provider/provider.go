//go:build linux

// Package provider runs the OpenID provider of zitadel/oidc on the loopback of a lab's host. Discovery, keys, both flows and
// the tokens that they give are the library's. Ours are the list of people, the page that asks who signs in, and Sign.
package provider

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"github.com/hostler/hostler/e2e/lab"
)

// ClientID names the provider's one client, which is public and so must use PKCE.
const ClientID = "hostler"

// Claims is the content of an ID token.
type Claims = map[string]any

// A Provider has no pages of its own: the test says who signs in.
type Provider struct {
	t testing.TB
	// URL is the issuer, and CA the path of the authority of its certificate.
	URL, CA string
	// Down makes it answer every request with 503.
	Down atomic.Bool
	// Mux takes further routes.
	Mux     *http.ServeMux
	store   store
	browser *http.Client
}

// Start runs a provider until the test ends. People holds the further claims of each subject.
func Start(t testing.TB, network lab.Net, people map[string]Claims) *Provider {
	t.Helper()
	p := &Provider{t: t, Mux: http.NewServeMux()}
	server := &httptest.Server{Listener: network.Listen("127.0.0.1:0"), Config: &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if p.Down.Load() {
				http.Error(w, "down for repairs", http.StatusServiceUnavailable)
			} else {
				p.Mux.ServeHTTP(w, r)
			}
		}),
	}}
	server.StartTLS()
	t.Cleanup(server.Close)
	p.URL = server.URL
	p.CA = lab.Write(t, "provider.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	transport := network.Transport()
	transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	p.browser = &http.Client{Transport: transport, Timeout: lab.Patience}

	clients := map[string]*storage.Client{ClientID: storage.NativeClient(ClientID, "http://127.0.0.1/callback")}
	p.store = store{storage.NewStorageWithClients(users(people), clients), people}
	config := &op.Config{
		CodeMethodS256: true, SupportedScopes: []string{"openid", "email", "profile", "groups"},
		DeviceAuthorization: op.DeviceAuthorizationConfig{Lifetime: 5 * time.Minute, PollInterval: time.Second, UserFormPath: "/device", UserCode: op.UserCodeBase20},
	}
	_, _ = rand.Read(config.CryptoKey[:])
	handler, err := op.NewProvider(config, p.store, op.StaticIssuer(p.URL))
	lab.Check(t, err)
	p.Mux.Handle("/", handler)
	p.Mux.HandleFunc("/login/username", func(w http.ResponseWriter, r *http.Request) {
		id := r.FormValue("authRequestID")
		if user, _, _ := r.BasicAuth(); p.store.CheckUsernamePassword(user, "", id) != nil {
			http.Error(w, "who is that?", http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, p.URL+"/authorize/callback?id="+url.QueryEscape(id), http.StatusFound)
	})
	return p
}

// Browse follows a page's redirections as a browser does in which a subject is signed in, and returns the last status and page.
func (p *Provider) Browse(page, subject string) string {
	p.t.Helper()
	request, err := http.NewRequest(http.MethodGet, page, nil)
	lab.Check(p.t, err)
	request.SetBasicAuth(subject, "")
	response, err := p.browser.Do(request)
	lab.Check(p.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	lab.Check(p.t, err)
	return response.Status + " " + string(text)
}

// Confirm has a subject confirm the code of a device flow.
func (p *Provider) Confirm(code, subject string) {
	p.t.Helper()
	lab.Check(p.t, p.store.CompleteDeviceAuthorization(context.Background(), code, subject))
}

// Deny refuses the code of a device flow.
func (p *Provider) Deny(code string) {
	p.t.Helper()
	lab.Check(p.t, p.store.DenyDeviceAuthorization(context.Background(), code))
}

// Sign returns a fresh ID token under the provider's key, with the given claims laid over the usual ones.
// It makes what no flow would: faulty tokens, and those of a forge.
func (p *Provider) Sign(layers ...Claims) string {
	p.t.Helper()
	claims := Claims{"iss": p.URL, "aud": ClientID, "sub": "somebody", "jti": rand.Text(), "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
	for _, layer := range layers {
		maps.Copy(claims, layer)
	}
	payload, err := json.Marshal(claims)
	lab.Check(p.t, err)
	key, err := p.store.SigningKey(context.Background())
	lab.Check(p.t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: key.SignatureAlgorithm(), Key: jose.JSONWebKey{Key: key.Key(), KeyID: key.ID()}}, nil)
	lab.Check(p.t, err)
	signed, err := signer.Sign(payload)
	lab.Check(p.t, err)
	token, err := signed.CompactSerialize()
	lab.Check(p.t, err)
	return token
}

// A store is the library's own in memory, with our people and one client for both flows.
type store struct {
	*storage.Storage
	people map[string]Claims
}

func (s store) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	native, err := s.Storage.GetClientByClientID(ctx, id)
	return client{native}, err
}

// SetUserinfoFromRequest gives a claim only under its scope, as providers do.
func (s store) SetUserinfoFromRequest(_ context.Context, info *oidc.UserInfo, request op.IDTokenRequest, scopes []string) error {
	info.Subject = request.GetSubject()
	for _, scope := range scopes {
		for name, value := range s.people[info.Subject] {
			if strings.HasPrefix(name, scope) {
				info.AppendClaims(name, value)
			}
		}
	}
	return nil
}

type client struct{ op.Client }

func (client) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeDeviceCode}
}
func (client) IsScopeAllowed(scope string) bool     { return scope == "groups" }
func (client) IDTokenUserinfoClaimsAssertion() bool { return true }

type users map[string]Claims

func (users) ExampleClientID() string                     { return "service" }
func (u users) GetUserByUsername(id string) *storage.User { return u.GetUserByID(id) }

func (u users) GetUserByID(id string) *storage.User {
	if u[id] == nil {
		return nil
	}
	return &storage.User{ID: id, Username: id}
}
