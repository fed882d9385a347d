//go:build linux

package vm

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hostler/hostler/internal/guest"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/supervisor"
)

// agentPatience is how long a request waits for an agent that is not there, and guestPatience how long for one that is asked to act.
const agentPatience, guestPatience = 30 * time.Second, time.Minute

type silentError struct{}

func (silentError) Error() string {
	return "the VM is silent; it may still be booting, or its image may lack cloud-init, which starts the agent"
}

// An agent is the one in a guest, of whose answers nothing is trusted. It implements driver.Files.
type agent struct {
	*link.Client
	supervisor, dir string
}

func newAgent(supervisorDir, dir string) agent {
	return agent{supervisor: supervisorDir, dir: dir}.waiting(agentPatience)
}

// patient returns a client that waits for as long as the VM runs.
func (a agent) patient() agent { return a.waiting(1000 * time.Hour) }

func (a agent) waiting(patience time.Duration) agent {
	a.Client = &link.Client{Name: "the VM's agent", Transport: &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 16 << 10,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			brief, cancel := context.WithTimeoutCause(ctx, patience, silentError{})
			defer cancel()
			return supervisor.DialGuest(brief, a.supervisor, a.dir)
		},
	}}
	return a
}

func (a agent) call(ctx context.Context, route string, content io.Reader, answer io.Writer) error {
	reply, err := a.Post(ctx, route, content)
	if err != nil {
		return err
	}
	defer reply.Close()
	if answer != nil {
		_, err = io.Copy(answer, reply)
	}
	return err
}

// sync has the guest write out its caches.
func (a agent) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	return a.call(ctx, "/sync", nil, nil)
}

func tell[T guest.Renewal | time.Time](ctx context.Context, a agent, route string, message T) error {
	encoded, _ := json.Marshal(message)
	return a.call(ctx, route, bytes.NewReader(encoded), nil)
}

func (a agent) Pack(ctx context.Context, to io.Writer, path string) error {
	return a.call(ctx, "/pack?path="+url.QueryEscape(path), nil, to)
}

func (a agent) Unpack(ctx context.Context, from io.Reader, path string) error {
	return a.call(ctx, "/unpack?path="+url.QueryEscape(path), io.NopCloser(from), nil)
}

func (a agent) Read(ctx context.Context, to io.Writer, path string) error {
	return a.call(ctx, "/read?path="+url.QueryEscape(path), nil, to)
}

func (a agent) Write(ctx context.Context, from io.Reader, path string, mode *fs.FileMode) error {
	query := url.Values{"path": {path}}
	if mode != nil {
		query.Set("mode", fmt.Sprintf("%04o", uint32(*mode)))
	}
	return a.call(ctx, "/write?"+query.Encode(), io.NopCloser(from), nil)
}
