//go:build linux

package session

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m.Run) }

func TestASessionsMessageHasALimit(t *testing.T) {
	accepted := make(chan error)
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := Accept(w, r)
		accepted <- err
	}))
	defer node.Close()
	for _, size := range []int{api.MaxSessionMessage, api.MaxSessionMessage + 1} {
		conn, _, err := websocket.Dial(t.Context(), node.URL, nil) //nolint:bodyclose // its body is the connection
		if err != nil {
			t.Fatal(err)
		}
		conn.CloseRead(t.Context())
		_ = conn.Write(t.Context(), websocket.MessageBinary, []byte(string(api.ChannelStart)+"{}"+strings.Repeat(" ", size-3)))
		if err := <-accepted; (err == nil) != (size == api.MaxSessionMessage) {
			t.Errorf("%d bytes: %v", size, err)
		}
		_ = conn.CloseNow()
	}
}
