package server

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A gate is the mux that routes are added to, so that none can be reached but through its rule.
type gate struct {
	*http.ServeMux
	leader *Leader
	// actions holds the ID of each route's operation, by its pattern.
	actions map[string]string
}

func (g gate) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	action := strings.TrimSuffix(g.actions[pattern], inLease)
	if strings.HasPrefix(pattern, "GET "+descriptionPath) {
		action = "describe"
	}
	g.ServeMux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { g.leader.guard(w, r, action, rules[action], handler) })
}

// A condition is something that a request's caller has had to meet, and must go on meeting.
type condition func(*store.View, api.Caller) (finding, error)

// A visit is one request, from the check of its credential to its audit entry.
type visit struct {
	leader *Leader
	rule   rule
	// hash is that of its token.
	hash   string
	ctx    context.Context
	cancel context.CancelCauseFunc
	entry  api.AuditEntry
	// recorded says that it has an entry whatever its answer.
	recorded bool

	mu         sync.Mutex
	caller     api.Caller
	conditions []condition
}

type visitKey struct{}

func visitOf(ctx context.Context) *visit { return ctx.Value(visitKey{}).(*visit) }

// callerOf returns who makes a request, with the roles that they have now.
func callerOf(ctx context.Context) api.Caller {
	visit := visitOf(ctx)
	visit.mu.Lock()
	defer visit.mu.Unlock()
	return visit.caller
}

// entryOf returns a request's audit entry, which its handler may add to before it answers.
func entryOf(ctx context.Context) *api.AuditEntry { return &visitOf(ctx).entry }

func bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

// remoteOf returns the client's address. Only another server is believed about it.
func remoteOf(r *http.Request) string {
	if peer, _ := auth.PeerOf(*r.TLS); peer.Server && r.Header.Get(forwardedHeader) != "" {
		return r.Header.Get(forwardedHeader)
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// guard serves a request if its rule and its limits let it in.
func (l *Leader) guard(w http.ResponseWriter, r *http.Request, action string, rule rule, serve http.HandlerFunc) {
	visit := &visit{leader: l, rule: rule, entry: api.AuditEntry{
		From: remoteOf(r), Action: action, Object: cmp.Or(r.PathValue("id"), strings.TrimPrefix(r.PathValue("blueprint")+"/"+r.PathValue("name"), "/"), r.URL.Query().Get("name")),
	}}
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), visitKey{}, visit))
	defer cancel(nil)
	defer context.AfterFunc(l.term, func() { cancel(store.ErrStopped) })()
	visit.ctx, visit.cancel, r = ctx, cancel, r.WithContext(ctx)
	defer w.(*exchange).serve(ctx, visit)()

	// An answer may be a file of an instance, which must not run as a page of the dashboard's origin.
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	leave, err := visit.enter(r)
	defer leave()
	if err != nil {
		visit.refuse(err)
		link.WriteProblem(w, err)
		return
	}
	if rule.over != overNothing {
		w.Header().Set(api.ServersHeader, strings.Join(l.servers(), ","))
	}
	_ = l.CheckDisk() // on a full disk it frees the reserve, which any request may need
	if err := visit.begin(ctx, r); err != nil {
		link.WriteProblem(w, problemOf(err))
		return
	}
	serve(w, r)
}

// enter authenticates a request, counts it against its limits and decides it. It fills in the caller's tenant where none is named.
func (v *visit) enter(r *http.Request) (leave func(), err error) {
	if err := cmp.Or(checkHeaders(r), checkOrigin(r)); err != nil {
		return func() {}, err
	}
	if v.rule.over == overNothing {
		return v.leader.visits.enter(v, "from "+v.entry.From, strangerQuota)
	}
	v.hash = auth.HashToken(credentialOf(r))
	v.caller, err = read(v.leader, func(view *store.View) (api.Caller, error) { return state.CallerOf(view, v.hash) })
	if v.entry.Who, v.entry.TokenID, v.entry.Tenant = v.caller.Name, v.caller.TokenID, v.caller.Tenant; credentialOf(r) == "" {
		err = api.Problemf(http.StatusUnauthorized, "the request has no token; send one, such as that in the server's admin.json, as `Authorization: Bearer TOKEN`")
	}
	if err != nil {
		return func() {}, err
	}
	query, home := r.URL.Query(), v.caller.Tenant
	if leave, err = v.leader.visits.enter(v, v.caller.TokenID, credentialQuota); err != nil {
		return leave, err
	}
	v.expireAt(r.Context(), v.caller.Expires)
	q := question{tenant: cmp.Or(query.Get("tenant"), home), id: r.PathValue("id"), ref: query.Get("ref"), ofLease: strings.HasPrefix(r.URL.Path, "/v1/leases/")}
	// The handler must read what was judged, however the parameters were spelt.
	query.Set("tenant", q.tenant)
	if query.Has("ref") {
		query.Set("ref", q.ref)
	}
	r.URL.RawQuery = query.Encode()
	return leave, v.require(func(view *store.View, caller api.Caller) (finding, error) { return v.rule.decide(view, caller, q) })
}

// require checks a condition, now and whenever the caller's roles change. It must not be called inside a read.
func (v *visit) require(check condition) (err error) {
	v.leader.Store.Read(func(view *store.View) {
		v.mu.Lock()
		defer v.mu.Unlock()
		caller, gone := state.CallerOf(view, v.hash)
		if err = gone; gone != nil {
			return
		}
		var found finding
		found, err = check(view, caller)
		// An owner reads its tenant's entries, so those of strangers stay with their own. What is no name may be of any length.
		if caller.Sees(found.tenant) && api.CheckTenantName(found.tenant) == nil || found.tenant == "" && err == nil {
			v.entry.Tenant = found.tenant
		}
		v.caller, v.conditions, v.entry.Object = caller, append(v.conditions, check), cmp.Or(found.object, v.entry.Object)
	})
	return err
}

// review ends a request whose token is no longer good, or no longer enough.
func (v *visit) review(view *store.View) {
	v.mu.Lock()
	defer v.mu.Unlock()
	caller, err := state.CallerOf(view, v.hash)
	for i := 0; err == nil && i < len(v.conditions); i++ {
		_, err = v.conditions[i](view, caller)
	}
	if err == nil && !caller.Expires.Equal(v.caller.Expires) { // a rotation has given it an end
		v.expireAt(v.ctx, caller.Expires)
	}
	if v.caller = caller; err != nil {
		v.cancel(expelled{problemOf(err)})
	}
}

// expelled is the cause with which a request is ended that was let in.
type expelled struct{ *api.Problem }

func (e expelled) Unwrap() error { return e.Problem }

// refuse notes an error for the audit, if it is a refusal.
func (v *visit) refuse(err error) {
	if _, isHidden := errors.AsType[hidden](err); isHidden {
		v.recordHidden()
	} else if isRefusal(problemOf(err).Status) {
		v.entry.Refused, v.entry.Detail = true, err.Error()
	}
}

func isRefusal(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusRequestEntityTooLarge || status == http.StatusTooManyRequests
}

// watchCredentials has the open requests reviewed when tokens or members change.
func (l *Leader) watchCredentials() {
	context.AfterFunc(l.term, l.Store.Watch(func(v *store.View, changes store.Changes) {
		for before := range state.Tokens.Changed(changes) {
			if before != nil && strings.HasPrefix(before.ID, api.AdminTokenPrefix) {
				l.visits.review(v, "") // a rotation changes the ID under which its requests began
			} else if before != nil {
				l.visits.review(v, before.ID)
			}
		}
		for before := range state.Browsers.Changed(changes) {
			if before != nil && before.OpenBy.IsZero() {
				for _, token := range state.TokensByHash.Find(v, before.Token) {
					l.visits.review(v, token.ID)
				}
			}
		}
		for before := range state.Memberships.Changed(changes) {
			if before != nil {
				l.visits.review(v, "")
				break
			}
		}
	}))
}

// expireAt has a request reviewed when its token's time is over. That is by the wall clock, which no timer follows.
func (v *visit) expireAt(ctx context.Context, at time.Time) {
	if at.IsZero() {
		return
	}
	timer := time.AfterFunc(min(time.Until(at), time.Minute), func() {
		if time.Now().Before(at) {
			v.expireAt(ctx, at)
		} else {
			v.leader.Store.Read(v.review)
		}
	})
	context.AfterFunc(ctx, func() { timer.Stop() })
}
