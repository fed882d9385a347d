package link

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/hostler/hostler/api"
)

// A Client sends HTTP requests to the other end of a link, each on a stream of its own.
type Client struct {
	// Name says what the other end is, such as "node n1".
	Name      string
	Transport *http.Transport
}

// Client returns a client of the other end.
func (c *Conn[Out, In]) Client(name string) *Client {
	return &Client{Name: name, Transport: &http.Transport{
		DisableKeepAlives: true, DisableCompression: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			stream, err := c.session.Open()
			if err != nil {
				return nil, err
			}
			return drainingStream{stream}, nil
		},
	}}
}

// A drainingStream reads on after Close, which in yamux closes only the sending
// half. Otherwise the other end could wait for ever to finish a write.
type drainingStream struct{ net.Conn }

func (s drainingStream) Close() error {
	go func() { _, _ = io.Copy(io.Discard, s.Conn) }()
	return s.Conn.Close()
}

// Post returns the body of the answer, or the problem that was answered.
func (c *Client) Post(ctx context.Context, path string, content io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://link"+path, content)
	if err != nil {
		return nil, err
	}
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, c.NoAnswer(err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, c.problemIn(response)
}

func (c *Client) problemIn(response *http.Response) error {
	if problem := ReadProblem(response); problem != nil {
		return problem
	}
	return c.NoAnswer(errors.New(response.Status))
}

// NoAnswer returns the problem for a request that failed on its way.
func (c *Client) NoAnswer(cause error) error {
	return api.Problemf(http.StatusBadGateway, "%s did not answer: %v", c.Name, cause)
}

// Ask is Post for an answer that is one JSON value.
func Ask[T any](ctx context.Context, c *Client, path string, content io.Reader) (value T, err error) {
	reply, err := c.Post(ctx, path, content)
	if err != nil {
		return value, err
	}
	defer reply.Close()
	if err := json.NewDecoder(&rationed{reply, maxMessage}).Decode(&value); err != nil {
		return value, c.NoAnswer(err)
	}
	return value, nil
}
