package openid

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/hostler/hostler/api"
)

// personalPatience is how long a person has to sign in at the provider.
const personalPatience = 15 * time.Minute

var errTooLate = errors.New("nobody finished signing in at the provider in time; run `hostler login` again")

// A Provider is where a person gets an ID token.
type Provider struct {
	client api.OIDCClient
	config oauth2.Config
	web    *http.Client
}

// Discover asks a provider where its flows begin.
func Discover(ctx context.Context, client api.OIDCClient) (*Provider, error) {
	described, err := discover(ctx, client.Issuer)
	if err != nil {
		return nil, err
	}
	scopes := client.Scopes
	if len(scopes) == 0 {
		// Some providers refuse a scope that they do not know.
		if scopes = []string{"email", "profile"}; slices.Contains(described.Scopes, "groups") {
			scopes = append(scopes, "groups")
		}
	}
	if !slices.Contains(scopes, oidc.ScopeOpenID) {
		scopes = append([]string{oidc.ScopeOpenID}, scopes...)
	}
	described.endpoint.AuthStyle = oauth2.AuthStyleInParams // guessing would send each request twice
	return &Provider{client, oauth2.Config{ClientID: client.ClientID, ClientSecret: client.PublicSecret, Endpoint: described.endpoint, Scopes: scopes}, described.web}, nil
}

// HasDeviceFlow reports whether ByDevice can work.
func (p *Provider) HasDeviceFlow() bool { return p.config.Endpoint.DeviceAuthURL != "" }

// ByDevice returns an ID token once the person has confirmed a code on a page, on any device (RFC 8628).
func (p *Provider) ByDevice(ctx context.Context, show func(page, code string)) (string, error) {
	if !p.HasDeviceFlow() {
		return "", fmt.Errorf("%s has no device flow; use --browser", p.client.URL)
	}
	ctx, cancel := context.WithTimeout(oidc.ClientContext(ctx, p.web), personalPatience)
	defer cancel()
	// A provider that demands PKCE of a client may do so in this flow too. The others ignore it.
	proof := oauth2.GenerateVerifier()
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(proof)}
	if p.client.PublicSecret != "" {
		options = append(options, oauth2.SetAuthURLParam("client_secret", p.client.PublicSecret))
	}
	device, err := p.config.DeviceAuth(ctx, options...)
	if err != nil {
		return p.idToken(nil, err)
	}
	if device.Interval = max(device.Interval, 0); device.VerificationURIComplete != "" {
		device.VerificationURI = device.VerificationURIComplete
	}
	show(device.VerificationURI, device.UserCode)
	token, err := p.config.DeviceAccessToken(ctx, device, oauth2.VerifierOption(proof))
	if _, unanswered := errors.AsType[*url.Error](err); errors.Is(err, context.DeadlineExceeded) && !unanswered {
		return "", errTooLate
	}
	return p.idToken(token, err)
}

// ByBrowser returns an ID token once a browser on this machine has been to a page, and has been sent back to a loopback port (RFC 8252).
func (p *Provider) ByBrowser(ctx context.Context, open func(page string)) (string, error) {
	if !strings.HasPrefix(p.config.Endpoint.AuthURL, "https://") {
		return "", unavailable(p.client.URL, errors.New("its authorization_endpoint is not HTTPS"))
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(p.client.RedirectPort)))
	if err != nil {
		return "", fmt.Errorf("there is no port for the browser to come back to: %w; use --device", err)
	}
	config, state, nonce, proof := p.config, rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	config.RedirectURL = "http://" + listener.Addr().String() + "/callback"
	answers := make(chan url.Values, 1)
	server := &http.Server{Handler: callback(state, answers), ReadHeaderTimeout: patience}
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()
	open(config.AuthCodeURL(state, oidc.Nonce(nonce), oauth2.S256ChallengeOption(proof)))
	var answer url.Values
	select {
	case answer = <-answers:
	case <-time.After(personalPatience):
		return "", errTooLate
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	if answer.Has("error") {
		return p.idToken(nil, &oauth2.RetrieveError{ErrorCode: answer.Get("error"), ErrorDescription: answer.Get("error_description"), Response: &http.Response{}})
	}
	if answer.Has("iss") && answer.Get("iss") != p.client.URL { // RFC 9207
		return "", fmt.Errorf("the browser came back from %.200q, and not from %s", answer.Get("iss"), p.client.URL)
	}
	raw, err := p.idToken(config.Exchange(oidc.ClientContext(ctx, p.web), answer.Get("code"), oauth2.VerifierOption(proof)))
	if claims, _ := Unverified(raw); err == nil && claims.Value("nonce") != nonce { // the cluster checks the signature
		return "", fmt.Errorf("%s gave an ID token that is not for this sign-in: it lacks the nonce", p.client.URL)
	}
	return raw, err
}

// callback passes on the first answer that has the state. Any page can send a browser here, so others end nothing.
func callback(state string, answers chan<- url.Values) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer := r.URL.Query()
		if r.URL.Path != "/callback" || subtle.ConstantTimeCompare([]byte(answer.Get("state")), []byte(state)) != 1 {
			http.Error(w, "This is not the sign-in that `hostler login` waits for.", http.StatusBadRequest)
			return
		}
		const page = "You can close this page. `hostler login` says whether you are signed in.\n"
		w.Header().Set("Content-Length", strconv.Itoa(len(page))) // so that it is whole before the port closes
		fmt.Fprint(w, page)
		_ = http.NewResponseController(w).Flush()
		select {
		case answers <- answer:
		default:
		}
	}
}

// idToken takes the ID token out of a provider's answer, or says why there is none.
func (p *Provider) idToken(token *oauth2.Token, err error) (string, error) {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode == "expired_token" {
		return "", errTooLate
	} else if ok && refusal.Response.StatusCode < http.StatusInternalServerError {
		return "", fmt.Errorf("%s refused the sign-in: %s", p.client.URL, reason(err))
	} else if err != nil {
		return "", unavailable(p.client.URL, err)
	}
	raw, _ := token.Extra("id_token").(string)
	if raw == "" {
		return "", fmt.Errorf("%s gave no ID token; the client %s must be allowed the scope openid", p.client.URL, p.client.ClientID)
	}
	return raw, nil
}
