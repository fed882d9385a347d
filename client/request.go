package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

// A request is one call of the API.
type request struct {
	method, path string
	query        url.Values
	header       http.Header
	// A request has a JSON content or a stream, or neither. With a stream, or if it is marked once, it is never sent twice.
	content []byte
	stream  io.Reader
	once    bool
	// whole has the answer read to its end, so that one that breaks off counts as none.
	whole bool
}

func get(path string, query url.Values) request {
	return request{method: http.MethodGet, path: path, query: query}
}

func withJSON[T any](r request, value T) request {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // an empty body is refused by the server
	r.content = body.Bytes()
	return r
}

func withTar(r request, content io.Reader) request {
	r.stream, r.header = io.NopCloser(content), http.Header{"Content-Type": {"application/x-tar"}}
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
	header := http.Header{"Authorization": {"Bearer " + c.currentToken()}}
	if r.content != nil {
		header.Set("Content-Type", "application/json")
	}
	maps.Copy(header, r.header)
	return header
}

// failoverFor is how long a request is sent again while the cluster changes its leader.
const failoverFor = 15 * time.Second

// send returns the body of a successful answer. It tries again if a server or the leader goes away meanwhile.
func (c *Client) send(ctx context.Context, r request) (io.ReadCloser, error) {
	for began, retried := time.Now(), false; ; retried = true {
		token := c.currentToken()
		body, again, err := c.sendOnce(ctx, r)
		// A removal whose answer was lost has most likely been made. An operation has its key to tell.
		if problem, ok := errors.AsType[*api.Problem](err); ok && retried && problem.Status == http.StatusNotFound && r.method == http.MethodDelete && r.header == nil {
			return http.NoBody, nil
		}
		// What came too fast has had no effect.
		problem, _ := errors.AsType[*api.Problem](err)
		early := problem != nil && problem.Status == http.StatusTooManyRequests
		again = again || problem != nil && problem.Status == http.StatusUnauthorized && token != c.currentToken()
		if !again || r.once && !early || r.stream != nil || time.Since(began) > failoverFor {
			return body, err
		}
		if !sleep(ctx, 50*time.Millisecond) {
			return nil, err
		}
	}
}

func (c *Client) sendOnce(ctx context.Context, r request) (body io.ReadCloser, again bool, err error) {
	outgoing, err := http.NewRequestWithContext(ctx, r.method, c.urlOf(r), cmp.Or[io.Reader](r.stream, bytes.NewReader(r.content)))
	if err != nil {
		return nil, false, err
	}
	outgoing.Header = c.headerOf(r)
	response, err := c.http.Do(outgoing)
	if err != nil {
		if _, noServer := errors.AsType[dialError](err); noServer {
			return nil, false, absentError{c.unreachable(ctx, err)}
		}
		return nil, true, c.unreachable(ctx, err)
	}
	c.answered.Store(true)
	if named := response.Header.Get(api.ServersHeader); named != "" {
		c.servers.learn(strings.Split(named, ","))
	}
	if reason := response.Header.Get(api.StaleHeader); reason != "" && c.Stale != nil {
		c.Stale(reason)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		problem := problemIn(response)
		return nil, problem.Retry, problem
	}
	if !r.whole {
		return response.Body, false, nil
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, true, c.unreachable(ctx, err)
	}
	return io.NopCloser(bytes.NewReader(data)), false, nil
}

// An absentError says that no server has taken a connection.
type absentError struct{ error }

func (e absentError) Unwrap() error { return e.error }

func problemIn(response *http.Response) *api.Problem {
	problem := &api.Problem{}
	if json.NewDecoder(response.Body).Decode(problem) != nil || problem.Detail == "" {
		return api.Problemf(response.StatusCode, "the server answered %s, and gave no reason; if a proxy stands before it, check that", response.Status)
	}
	return problem
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("the server at %s is not the one that the configuration is for; give `hostler login` its --fingerprint, or copy its admin.json again: %w", c.address, err)
	}
	for errors.Unwrap(err) != nil { // the layers above only repeat the address
		err = errors.Unwrap(err)
	}
	where := c.address
	if known := c.servers.known(); len(known) > 1 {
		where = "https://" + strings.Join(known, " or https://")
	}
	return fmt.Errorf("%w at %s: %w; check that `hostler up` runs there", ErrUnreachable, where, err)
}

// brokenOff is unreachable for a stream. The server cuts one off without a word when its token ends, so it is asked whether that is why.
func (c *Client) brokenOff(ctx context.Context, err error) error {
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	token := c.currentToken()
	_, _, refusal := c.sendOnce(brief, request{method: http.MethodGet, path: "/v1/whoami", whole: true})
	if problem, ok := errors.AsType[*api.Problem](refusal); ok && problem.Status == http.StatusUnauthorized && token == c.currentToken() {
		return problem
	}
	return c.unreachable(ctx, err)
}

// call returns the answer that is one JSON value.
func call[T any](ctx context.Context, c *Client, r request) (value T, err error) {
	r.whole = true
	body, err := c.send(ctx, r)
	if err != nil {
		return value, err
	}
	if err = json.NewDecoder(body).Decode(&value); errors.Is(err, io.EOF) {
		return value, nil
	}
	return value, unreadable(err)
}

// unreadable explains an error in decoding an answer, if there is one.
func unreadable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot read the server's answer: %w; use a client of the server's version, and if a proxy stands before it, check that", err)
}

// do is call for an answer that is empty.
func (c *Client) do(ctx context.Context, r request) error {
	_, err := call[struct{}](ctx, c, r)
	return err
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
					yield(none, c.brokenOff(ctx, io.ErrUnexpectedEOF))
				}
				return
			}
			if data, isData := bytes.CutPrefix(line, []byte(prefix)); isData {
				var message T
				if err := json.Unmarshal(data, &message); !yield(message, unreadable(err)) || err != nil {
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
