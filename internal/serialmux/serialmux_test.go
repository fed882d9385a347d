package serialmux

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/hashicorp/yamux"
)

func TestSkipPastTakesNoByteTooMany(t *testing.T) {
	for _, before := range []string{"", "x", "abab", "ababa", "abaXab", strings.Repeat("a", 100)} {
		r := strings.NewReader(before + "ababc" + "rest")
		err := skipPast(r, "ababc")
		if rest, _ := io.ReadAll(r); err != nil || string(rest) != "rest" {
			t.Errorf("after %q: %q is left, %v", before, rest, err)
		}
	}
}

type usedPort struct {
	net.Conn
	input io.Reader
}

func (u usedPort) Read(p []byte) (int, error) { return u.input.Read(p) }

// connect returns both ends, each of which has found rubbish in the port.
func connect(t *testing.T) (node, guest *yamux.Session) {
	near, far := net.Pipe()
	accepted := make(chan *yamux.Session)
	go func() {
		session, _ := new(Listener).Accept(struct {
			io.Reader
			io.WriteCloser
		}{io.MultiReader(strings.NewReader("\x00hostler-m"), far), far})
		accepted <- session
	}()
	node, err := Connect(t.Context(), func() (net.Conn, error) {
		return usedPort{near, io.MultiReader(strings.NewReader(greeting+strings.Repeat("X", nonceLength)+Farewell), near)}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	return node, <-accepted
}

func TestANodeOpensStreams(t *testing.T) {
	node, guest := connect(t)
	sent := strings.Repeat("0123456789", 100_000)
	go func() {
		if stream, err := guest.Accept(); err == nil {
			_, _ = io.WriteString(stream, sent)
			_ = stream.Close()
		}
	}()
	stream, err := node.Open()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(stream); string(got) != sent {
		t.Errorf("%d of %d bytes have come, %v", len(got), len(sent), err)
	}
}

func TestAGuestMayOnlyAnswer(t *testing.T) {
	for name, act := range map[string]func(*yamux.Session){
		"ping": func(s *yamux.Session) { _, _ = s.Ping() },
		"open": func(s *yamux.Session) { _, _ = s.Open() },
	} {
		node, guest := connect(t)
		go act(guest)
		if _, err := node.Accept(); !errors.Is(err, errUnasked) {
			t.Errorf("after a %s the session says %v", name, err)
		}
	}
}

func TestAGuestTakesAGreetingInPlaceOfAFrame(t *testing.T) {
	first, second := greeting+strings.Repeat("A", nonceLength), greeting+strings.Repeat("B", nonceLength)
	var said strings.Builder
	port := struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(strings.NewReader(first + second)), &said}
	var listener Listener
	for range 2 {
		session, err := listener.Accept(port)
		if err != nil {
			t.Fatal(err)
		}
		<-session.CloseChan()
	}
	if said.String() != first+second {
		t.Errorf("the guest has said %q", said.String())
	}
}
