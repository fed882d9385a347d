// Package webhook posts one message, signed as Standard Webhooks has it, and keeps it from the addresses that its sender may not reach.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/hostler/hostler/api"
)

// patience is how long a receiver has to answer.
const patience = 15 * time.Second

// A Key signs the messages to one receiver.
type Key []byte

// NewKey returns a random one.
func NewKey() Key {
	key := make(Key, sha256.Size)
	_, _ = rand.Read(key) // it never fails
	return key
}

// Secret spells the key as receivers' libraries take it.
func (k Key) Secret() string { return "whsec_" + base64.StdEncoding.EncodeToString(k) }

func (k Key) sign(id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, k)
	fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// A Fence refuses the addresses of the nodes, and all that are local to this machine. A nil one refuses none.
type Fence struct{ Nodes []netip.Addr }

// Check returns an error for an address that is behind the fence.
func (f *Fence) Check(address netip.Addr) error {
	if f == nil {
		return nil
	}
	own, _ := net.InterfaceAddrs() // the cluster knows only the nodes' IPv4 addresses
	address = address.Unmap().WithZone("")
	if api.IsNodeLocal(address) || slices.Contains(f.Nodes, address) || slices.ContainsFunc(own, func(a net.Addr) bool {
		cidr, _ := netip.ParsePrefix(a.String())
		return cidr.Addr() == address
	}) {
		return fmt.Errorf("it leads to %s, an address of a node's own; that needs the grant nodes", address)
	}
	return nil
}

// transport judges each address as it is dialled, so no name leads round the fence. A proxy would, so there is none.
func (f *Fence) transport() *http.Transport {
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10, TLSHandshakeTimeout: patience}
	if f == nil {
		transport.Proxy = http.ProxyFromEnvironment
		return transport
	}
	transport.DialContext = (&net.Dialer{Timeout: patience, Control: func(_, address string, _ syscall.RawConn) error {
		dialled, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return f.Check(dialled.Addr())
	}}).DialContext
	return transport
}

// A Receiver is where messages go.
type Receiver struct {
	URL   string
	Key   Key
	Fence *Fence
}

// Post returns nil once the receiver has taken an event. The ID stays the same when it is tried again.
// An error has nothing of the address's path, nor of the answer's body.
func (r Receiver) Post(ctx context.Context, id string, event api.Event) error {
	body, err := json.Marshal(api.WebhookMessage{Type: event.Code, Timestamp: event.Time, Data: event})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("it has not answered in %s", patience))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL, bytes.NewReader(body))
	if err != nil {
		return withoutAddress(err)
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"Hostler"},
		"Webhook-Id": {id}, "Webhook-Timestamp": {timestamp}, "Webhook-Signature": {r.Key.sign(id, timestamp, body)},
	}
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	response, err := r.Fence.transport().RoundTrip(request) // unlike a client, it follows no redirect
	if err != nil {
		return fmt.Errorf("%.300s", err.Error())
	}
	defer response.Body.Close()
	switch status := response.StatusCode; status / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("it has answered %d, and redirects are not followed; give the final address", status)
	default:
		return fmt.Errorf("it has answered %d %s", status, http.StatusText(status))
	}
}

func withoutAddress(err error) error {
	if wrapped, is := errors.AsType[*url.Error](err); is {
		return wrapped.Err
	}
	return err
}
