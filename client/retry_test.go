//go:build linux

package client_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func refuse(retry bool) func(http.ResponseWriter) {
	return func(w http.ResponseWriter) {
		w.WriteHeader(http.StatusServiceUnavailable)
		_ = json.NewEncoder(w).Encode(api.Problem{Status: http.StatusServiceUnavailable, Detail: "no leader", Retry: retry})
	}
}

// mishaps are the ways in which a request fails while the leader changes.
var mishaps = map[string]func(http.ResponseWriter){
	"new leader": refuse(true),
	"no answer":  func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
	"half an answer": func(w http.ResponseWriter) {
		_, _ = io.WriteString(w, `{"id": `)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	},
}

// failingOnce returns a client whose first request meets a mishap, and each request's key and body as it arrives.
func failingOnce(t *testing.T, mishap func(http.ResponseWriter)) (*client.Client, <-chan string) {
	c, arrived := newCluster(t), make(chan string, 8)
	var failed atomic.Bool
	return c.client(c.serve(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if arrived <- r.Header.Get("Idempotency-Key") + " " + string(body); !failed.Swap(true) {
			mishap(w)
		}
	}).Listener), arrived
}

func TestChangeIsSentAgainUnderTheSameKey(t *testing.T) {
	for name, mishap := range mishaps {
		t.Run(name, func(t *testing.T) {
			c, arrived := failingOnce(t, mishap)
			for _, key := range []string{"", "", "mine"} {
				_, err := c.Apply(t.Context(), api.Blueprint{Name: "shop"}, client.ChangeOptions{IdempotencyKey: key})
				must(t, err)
			}
			if len(arrived) != 4 {
				t.Fatalf("%d requests arrived, want 4", len(arrived))
			}
			first, again, next, keyed := <-arrived, <-arrived, <-arrived, <-arrived
			if first != again || first == next || first[0] == ' ' || keyed != "mine "+`{"name":"shop"}`+"\n" {
				t.Errorf("got %q", []string{first, again, next, keyed})
			}
		})
	}
}

func TestRunsAndUploadsAreNeverSentAgain(t *testing.T) {
	for what, send := range map[string]func(*client.Client) error{
		"run": func(c *client.Client) error { _, err := c.StartRun(t.Context(), api.RunRequest{}); return err },
		"import": func(c *client.Client) error {
			_, err := c.ImportImage(t.Context(), "x", strings.NewReader("tar"))
			return err
		},
		"upload": func(c *client.Client) error { return c.Upload(t.Context(), "id", "/", strings.NewReader("tar")) },
	} {
		for name, mishap := range mishaps {
			c, arrived := failingOnce(t, mishap)
			if err := send(c); err == nil || len(arrived) != 1 {
				t.Errorf("%s, %s: sent %d times, and got %v", what, name, len(arrived), err)
			}
		}
	}
}

func TestRefusalIsFinal(t *testing.T) {
	c, arrived := failingOnce(t, refuse(false))
	if _, err := c.Destroy(t.Context(), "shop", client.ChangeOptions{}); err == nil || err.Error() != "no leader" || len(arrived) != 1 {
		t.Errorf("sent %d times, and got %v", len(arrived), err)
	}
}

func TestAnAnswerThatIsNotJSONSaysWhatToDo(t *testing.T) {
	c, _ := failingOnce(t, func(w http.ResponseWriter) { _, _ = io.WriteString(w, "<html>") })
	if _, err := c.Images(t.Context()); err == nil || !strings.Contains(err.Error(), "if a proxy stands before it") {
		t.Errorf("got %v", err)
	}
}
