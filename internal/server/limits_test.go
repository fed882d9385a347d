package server

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A desk is a leader on tables in memory, with no loops, no etcd and no keys.
type desk struct {
	*Leader
	front Front
	token string
}

func newDesk(t *testing.T) *desk {
	ctx, log := t.Context(), slog.New(slog.DiscardHandler)
	tables, err := store.Open(ctx, state.Schema, &store.Memory{})
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = tables.Run(ctx) }()
	controller, err := control.New(ctx, tables, control.Config{Log: log})
	if err != nil {
		t.Fatal(err)
	}
	d := &desk{Leader: newLeader(ctx, Config{Log: log, Store: tables, Control: controller, CheckDisk: func() error { return nil }})}
	if d.token, err = controller.EnsureToken(ctx, "admin@n1", ""); err != nil {
		t.Fatal(err)
	}
	d.front.Seat(d.Leader)
	d.front.Open()
	return d
}

func (d *desk) ask(route string, body io.Reader) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request, answer := httptest.NewRequest(method, path, body), httptest.NewRecorder()
	request.TLS = &tls.ConnectionState{}
	request.Header.Set("Authorization", "Bearer "+d.token)
	request.Header.Set("Content-Type", "application/json")
	d.front.serveRequest(answer, request)
	return answer
}

func TestBodiesHaveLimits(t *testing.T) {
	d := newDesk(t)
	for route, limit := range map[string]int64{"POST /v1/sign-in/oidc": maxPublicBody, "POST /v1/scale": maxPlainBody, "POST /v1/plan": maxBody} {
		for size, refused := range map[int64]bool{limit: false, limit + 1: true, limit + 1<<20: true} {
			body := strings.NewReader("!" + strings.Repeat(" ", int(size-1)))
			answer := d.ask(route, struct{ io.Reader }{body})
			if read := size - int64(body.Len()); answer.Code != map[bool]int{false: http.StatusBadRequest, true: http.StatusRequestEntityTooLarge}[refused] || read > limit+1 {
				t.Errorf("%s with %d bytes, of which it read %d: %d %.200s", route, size, read, answer.Code, answer.Body)
			}
		}
	}
}

func TestQuotas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, q := range []quota{credentialQuota, strangerQuota} {
			s := visits{accounts: map[string]*account{}}
			admitted := func(key string, stay bool) (count int) {
				for ; ; count++ {
					leave, err := s.enter(&visit{}, key, q)
					if err != nil {
						if problem := problemOf(err); problem.Status != http.StatusTooManyRequests || problem.Retry == stay {
							t.Fatalf("refused with %+v", problem)
						}
						return count
					} else if !stay {
						leave()
					}
				}
			}
			first, other, open := admitted("a", false), admitted("b", false), admitted("c", true)
			time.Sleep(time.Second)
			if later := admitted("a", false); first != q.burst || other != q.burst || open != q.open || later != int(q.perSecond) {
				t.Errorf("%+v admits %d at once, %d of another, %d that stay, and %d a second later", q, first, other, open, later)
			}
		}
	})
}

func TestRefusalsAreRecordedAtARate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t)
		flood := func(count int) (entries int) {
			for range count {
				d.refusals.record(d.Leader, api.AuditEntry{From: "192.0.2.1", Status: http.StatusUnauthorized, Refused: true})
			}
			time.Sleep(time.Second)
			d.Store.Read(func(v *store.View) { entries = state.Audit.Len(v) })
			return entries
		}
		if first, later := flood(refusalsAtOnce+50), flood(50); first != refusalsAtOnce || later != first+refusalsPerSecond {
			t.Errorf("%d entries, and a second later %d", first, later)
		}
	})
}

func TestADepositHasALimit(t *testing.T) {
	d := newDesk(t)
	for _, size := range []api.Size{api.MaxDeposit, api.MaxDeposit + 1} {
		row := &state.Ticket{}
		row.Principal = "ann@EXAMPLE.COM"
		// What is not too large is looked at, and found to be no keytab.
		if err := d.takeDeposit(row, api.Deposit{Keytab: make([]byte, size)}); err == nil || strings.Contains(err.Error(), "over the limit") != (size > api.MaxDeposit) {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}
