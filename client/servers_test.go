//go:build linux

package client_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func TestFailsOverToTheServerThatAnswers(t *testing.T) {
	c := newCluster(t)
	foreign := newCluster(t).serve(func(http.ResponseWriter, *http.Request) { t.Error("another cluster was sent the token") })
	for name, first := range map[string]net.Listener{"dead": dead(t), "silent": silent(t), "of another cluster": foreign.Listener} {
		if _, err := c.client(first, dead(t), c.serve(succeed).Listener).Version(t.Context()); err != nil {
			t.Errorf("the first is %s: %v", name, err)
		}
	}
}

func TestNamesEveryServerWhenNoneAnswers(t *testing.T) {
	servers := []net.Listener{dead(t), dead(t)}
	_, err := newCluster(t).client(servers...).Version(t.Context())
	for _, want := range []string{servers[0].Addr().String(), servers[1].Addr().String(), "connection refused"} {
		if !errors.Is(err, client.ErrUnreachable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestSaysThatAServerIsOfAnotherCluster(t *testing.T) {
	_, err := newCluster(t).client(newCluster(t).serve(succeed).Listener).Version(t.Context())
	if !strings.Contains(fmt.Sprint(err), "not the one that the configuration is for") {
		t.Errorf("got %v", err)
	}
}

func TestLearnsAndRemembersServers(t *testing.T) {
	c := newCluster(t)
	second := c.serve(succeed)
	first := c.serve(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(api.ServersHeader, r.Host+","+second.Listener.Addr().String())
	})
	running := c.client(first.Listener)
	_, err := running.Version(t.Context())
	must(t, err)
	first.Close()
	for name, asker := range map[string]*client.Client{"the same client": running, "the next run": c.client(first.Listener)} {
		if _, err := asker.Version(t.Context()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	other := newCluster(t)
	other.memory = c.memory
	if _, err := other.client(first.Listener).Version(t.Context()); err == nil || strings.Contains(err.Error(), second.Listener.Addr().String()) {
		t.Errorf("a client of another cluster: got %v", err)
	}
}

func TestTellsOfAStaleAnswer(t *testing.T) {
	c, told := newCluster(t), ""
	asker := c.client(c.serve(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(api.StaleHeader, "no quorum") }).Listener)
	asker.Stale = func(reason string) { told = reason }
	if _, err := asker.Version(t.Context()); err != nil || told != "no quorum" {
		t.Errorf("got %q, %v", told, err)
	}
}
