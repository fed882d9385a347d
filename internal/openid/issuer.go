// Package openid gets ID tokens from OpenID providers and forges, and verifies them. It knows no cluster.
package openid

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/hostler/hostler/api"
)

// Bounds on each request to an issuer.
const (
	patience      = 10 * time.Second
	largestAnswer = 1 << 20
)

// ErrUnavailable marks a failure to learn anything from an issuer.
var ErrUnavailable = errors.New("cannot use the identity provider")

func unavailable(issuer string, err error) error {
	return fmt.Errorf("%w %s: %s", ErrUnavailable, issuer, reason(err))
}

// reason is one short line, although the libraries quote whole pages.
func reason(err error) string {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode != "" {
		err = errors.New(strings.TrimSuffix(refusal.ErrorCode+": "+refusal.ErrorDescription, ": "))
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), "oidc: ", "")), " "))
}

// webClient trusts the given authority, or else the system's.
func webClient(ca string) *http.Client {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(ca))
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true, TLSHandshakeTimeout: patience, MaxResponseHeaderBytes: 64 << 10}
	return &http.Client{Transport: bounded{transport}, Timeout: patience}
}

// A bounded transport holds every address that an issuer names, and every redirection, to HTTPS and to a size.
type bounded struct{ http.RoundTripper }

func (b bounded) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return nil, fmt.Errorf("it names %s://%s, which is not HTTPS", r.URL.Scheme, r.URL.Host)
	}
	response, err := b.RoundTripper.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, largestAnswer)
	}
	return response, err
}

// A description is what an issuer says of itself.
type description struct {
	Keys     string   `json:"jwks_uri"`
	Scopes   []string `json:"scopes_supported"`
	endpoint oauth2.Endpoint
	web      *http.Client
}

func discover(ctx context.Context, issuer api.Issuer) (description, error) {
	d := description{web: webClient(issuer.CA)}
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, d.web), issuer.URL)
	if err == nil {
		d.endpoint, err = provider.Endpoint(), provider.Claims(&d)
	}
	if err == nil && d.Keys == "" {
		err = errors.New("its description has no jwks_uri")
	}
	if err != nil {
		return d, unavailable(issuer.URL, err)
	}
	return d, nil
}

// Check returns an error unless the issuer answers, and knows itself by that URL.
func Check(ctx context.Context, issuer api.Issuer) error {
	_, err := discover(ctx, issuer)
	return err
}
