// Package client is the Go client of a Hostler cluster.
//
// A request that the server refuses returns an *api.Problem. One that gets no
// answer returns an error that wraps ErrUnreachable.
package client

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

// ErrUnreachable marks a failure to get an answer, or all of one, from the server.
var ErrUnreachable = errors.New("cannot reach the server")

// serverName is in the certificate of every server, whatever its address.
const serverName = "hostler"

// A Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	// Tenant, if set, is used in place of the caller's own.
	Tenant string

	address, token string
	http           *http.Client
}

// New returns a client. It does not connect yet.
func New(config Config) (*Client, error) {
	address := strings.TrimSuffix(config.Address, "/")
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	if parsed, err := url.Parse(address); err != nil || parsed.Scheme != "https" || parsed.Host == "" {
		return nil, fmt.Errorf("%q is not a server's address; write it like https://192.0.2.7:7460", config.Address)
	}
	authority := x509.NewCertPool()
	if !authority.AppendCertsFromPEM([]byte(config.CA)) {
		return nil, errors.New(`the configuration's "ca" holds no PEM certificate; copy admin.json from the server again`)
	}
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: authority, ServerName: serverName},
		DialContext:     (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		// A server that is starting holds its connections until it has its certificate.
		TLSHandshakeTimeout: 20 * time.Second, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16, DisableCompression: true,
	}
	return &Client{address: address, token: config.Token, http: &http.Client{Transport: transport}}, nil
}

// Close releases idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// A request is one call of the API.
type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         io.Reader
}

func get(path string, query url.Values) request {
	return request{method: http.MethodGet, path: path, query: query}
}

func withJSON[T any](r request, value T) request {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // an empty body is refused by the server
	r.body = &body
	return r
}

func (c *Client) urlOf(r request) string {
	query := url.Values{}
	if maps.Copy(query, r.query); c.Tenant != "" {
		query.Set("tenant", c.Tenant)
	}
	return strings.TrimSuffix(c.address+r.path+"?"+query.Encode(), "?")
}

func (c *Client) headerOf(r request) http.Header {
	header := http.Header{"Authorization": {"Bearer " + c.token}}
	if _, isJSON := r.body.(*bytes.Buffer); isJSON {
		header.Set("Content-Type", "application/json")
	}
	maps.Copy(header, r.header)
	return header
}

// send returns the body of a successful answer.
func (c *Client) send(ctx context.Context, r request) (io.ReadCloser, error) {
	outgoing, err := http.NewRequestWithContext(ctx, r.method, c.urlOf(r), r.body)
	if err != nil {
		return nil, err
	}
	outgoing.Header = c.headerOf(r)
	response, err := c.http.Do(outgoing)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		return nil, problemIn(response)
	}
	return response.Body, nil
}

func problemIn(response *http.Response) error {
	problem := &api.Problem{}
	if json.NewDecoder(response.Body).Decode(problem) != nil || problem.Detail == "" {
		return api.Problemf(response.StatusCode, "the server answered %s", response.Status)
	}
	return problem
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("the server at %s is not the one that the configuration is for; copy its admin.json again: %w", c.address, err)
	}
	for errors.Unwrap(err) != nil { // the layers above only repeat the address
		err = errors.Unwrap(err)
	}
	return fmt.Errorf("%w at %s: %w; check that `hostler up` runs there", ErrUnreachable, c.address, err)
}

// call returns the answer that is one JSON value.
func call[T any](ctx context.Context, c *Client, r request) (value T, err error) {
	body, err := c.send(ctx, r)
	if err != nil {
		return value, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return value, c.unreachable(ctx, err)
	}
	if len(data) > 0 {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// list returns the items of every page.
func list[T any](ctx context.Context, c *Client, path string, query url.Values) ([]T, error) {
	items, r := []T{}, get(path, url.Values{})
	for maps.Copy(r.query, query); ; {
		page, err := call[api.Page[T]](ctx, c, r)
		if items = append(items, page.Items...); err != nil || page.Next == "" {
			return items, err
		}
		r.query.Set("after", page.Next)
	}
}

// messages yields each JSON line of an answer that starts with prefix. An error is the last thing yielded.
func messages[T any](ctx context.Context, c *Client, r request, prefix string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		body, err := c.send(ctx, r)
		if err != nil {
			yield(none, err)
			return
		}
		defer body.Close()
		for lines := bufio.NewReaderSize(body, 32<<10); ; {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(none, c.unreachable(ctx, io.ErrUnexpectedEOF))
				}
				return
			}
			if data, isData := bytes.CutPrefix(line, []byte(prefix)); isData {
				var message T
				if err := json.Unmarshal(data, &message); !yield(message, err) || err != nil {
					return
				}
			}
		}
	}
}

// serverSent yields the messages of a stream of server-sent events.
func serverSent[T any](ctx context.Context, c *Client, r request) iter.Seq2[T, error] {
	return messages[T](ctx, c, r, "data: ")
}

// Version returns the server's build.
func (c *Client) Version(ctx context.Context) (api.Version, error) {
	return call[api.Version](ctx, c, get("/v1/version", nil))
}

// Nodes lists the nodes.
func (c *Client) Nodes(ctx context.Context) ([]api.Node, error) {
	return list[api.Node](ctx, c, "/v1/nodes", nil)
}

// Networks lists the networks.
func (c *Client) Networks(ctx context.Context) ([]api.Network, error) {
	return list[api.Network](ctx, c, "/v1/networks", nil)
}
