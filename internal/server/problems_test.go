package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
)

func wantAnswer(t *testing.T, answer *httptest.ResponseRecorder, status int, says string) {
	t.Helper()
	if answer.Code != status || !strings.Contains(answer.Body.String(), says) {
		t.Errorf("got %d %s, want %d with %q", answer.Code, answer.Body, status, says)
	}
}

func TestAFailureSaysWhatToDoOnce(t *testing.T) {
	for want, err := range map[string]error{
		"no inodes; " + nextSteps[http.StatusInternalServerError]:          errors.New("no inodes"),
		"node n1 did not answer: EOF; " + nextSteps[http.StatusBadGateway]: (&link.Client{Name: "node n1"}).NoAnswer(io.EOF),
		"it is busy; try again in a moment":                                api.Problemf(http.StatusServiceUnavailable, "it is busy"),
		"the disk is full; make room":                                      errors.New("the disk is full; make room"),
		"it is taken":                                                      api.Problemf(http.StatusConflict, "it is taken"),
	} {
		before := err.Error()
		if got := problemOf(problemOf(err)).Detail; got != want || err.Error() != before {
			t.Errorf("%q has become %q, and is answered with %q; want %q", before, err, got, want)
		}
	}
}

func TestARelayedFailureSaysWhatToDo(t *testing.T) {
	agent := httptest.NewServer(link.Handler(t.Context(), func(_ http.ResponseWriter, r *http.Request) error {
		if strings.HasSuffix(r.URL.Path, "/logs") {
			return api.Problemf(http.StatusConflict, "it is paused")
		}
		return errors.New("no inodes")
	}))
	defer agent.Close()
	node := &nodeLink{Client: &link.Client{Name: "node n1", Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, agent.Listener.Addr().String())
		},
	}}}
	relayed := func(verb string) *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		relayTo(node, "id", verb, nil)(answer, httptest.NewRequest(http.MethodGet, "/", nil))
		return answer
	}
	wantAnswer(t, relayed("logs"), http.StatusConflict, `"it is paused"`)
	wantAnswer(t, relayed("files"), http.StatusInternalServerError, "no inodes; try again")
	node.Transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, io.EOF }
	wantAnswer(t, relayed("files"), http.StatusBadGateway, "node n1 did not answer: EOF; try again")
}

func TestARefusedBodySaysWhatToDo(t *testing.T) {
	d := newDesk(t)
	const scale = "POST /v1/scale"
	wantAnswer(t, d.ask(scale, strings.NewReader("{}"), "Content-Type", "application/x-www-form-urlencoded"), http.StatusUnsupportedMediaType, "Content-Type: application/json")
	wantAnswer(t, d.ask(scale, nil), http.StatusBadRequest, "/v1/openapi.json")
	wantAnswer(t, d.ask(scale, strings.NewReader(strings.Repeat(" ", maxPlainBody+1))), http.StatusRequestEntityTooLarge, "send less")
}

func TestATimetableIsRemovedOnlyOnce(t *testing.T) {
	d := newDesk(t)
	timetable := api.BackupTimetable{Schedule: "0 3 * * *", Dir: "/backups"}.WithDefaults()
	if err := d.Control.ChangeBackup(t.Context(), func(b *state.Backup) { b.Timetable = &timetable }); err != nil {
		t.Fatal(err)
	}
	wantAnswer(t, d.ask("DELETE /v1/backups/timetable", nil), http.StatusNoContent, "")
	wantAnswer(t, d.ask("DELETE /v1/backups/timetable", nil), http.StatusNotFound, "there is no timetable")
}
