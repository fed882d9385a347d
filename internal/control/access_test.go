package control

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func TestAFloodOfAuditEntriesPushesOutOnlyItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		defer func() { w.depose() }()
		record := func(entry api.AuditEntry) {
			commit, err := w.Record(&entry)
			w.must(err)
			w.must(commit.Wait(t.Context()))
		}
		for range 10 {
			record(api.AuditEntry{Who: "admin"})
			record(api.AuditEntry{Who: "user:colleague", Tenant: "eng", TokenID: "a"})
			record(api.AuditEntry{Who: "token:ci:deploy", Tenant: "ci", TokenID: "a"})
		}
		w.elect()
		w.trail.kept = 200
		for i := range 300 {
			record(api.AuditEntry{Who: "user:flooder", Tenant: "eng", TokenID: "b"})
			record(api.AuditEntry{Who: fmt.Sprint("token:eng:t", i), Tenant: "eng", TokenID: "c"})
			record(api.AuditEntry{Who: "user:owner", Tenant: fmt.Sprint("ops/t", i), TokenID: "d"})
			record(api.AuditEntry{Who: fmt.Sprint("job:tests/", i), Tenant: "ci", TokenID: "e"})
			record(api.AuditEntry{Who: fmt.Sprint("stranger-", i), Refused: true})
		}
		w.store.Read(func(v *store.View) {
			counts, all := map[string]int{}, state.Audit.All(v)
			for _, entry := range all {
				counts[entry.Who]++
			}
			if counts["admin"] != 10 || counts["user:colleague"] != 10 || counts["token:ci:deploy"] != 10 || counts["job:tests/0"] != 0 || counts["token:eng:t0"] != 0 ||
				len(all) > 200+pruneSurplus || all[len(all)-1].Sequence != 1530 {
				t.Errorf("%d entries are left, the last is %d: %v", len(all), all[len(all)-1].Sequence, counts)
			}
		})
	})
}

func TestAPersonsRolesFollowTheMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t), t.Context()
		defer func() { w.depose() }()
		person, member := Person{User: "a", Groups: []string{"web"}}, api.Member{Name: "group:web", Binding: api.Bind(api.RoleDeployer, "eng")}
		if _, err := w.SignIn(ctx, person, time.Hour); err == nil {
			t.Fatal("a person with no role has signed in")
		}
		_, err := w.CreateTenant(ctx, "eng", api.TenantSpec{})
		w.must(err)
		w.must(w.AddMember(ctx, member))
		token, err := w.SignIn(ctx, person, time.Hour)
		w.must(err)
		deploys := func() (is bool, err error) {
			w.store.Read(func(v *store.View) {
				var caller api.Caller
				caller, err = state.CallerOf(v, auth.HashToken(token.Token))
				is = caller.Has(api.RoleDeployer, "eng")
			})
			return is, err
		}
		if is, err := deploys(); !is || token.Tenant != "eng" {
			t.Fatalf("signed in as %+v: %v", token, err)
		}
		w.must(w.RemoveMember(ctx, member))
		if is, err := deploys(); is || err != nil {
			t.Fatalf("after the removal: %v, %v", is, err)
		}
		w.must(w.AddMember(ctx, member))
		time.Sleep(3 * time.Hour)
		if is, err := deploys(); is || err == nil {
			t.Fatal("an expired token is good")
		}
		for range maxHolderTokens + 5 {
			_, err := w.SignIn(ctx, person, time.Hour)
			w.must(err)
		}
		w.store.Read(func(v *store.View) {
			if count := state.Tokens.Len(v); count != maxHolderTokens || state.Tokens.Get(v, token.ID) != nil {
				t.Errorf("%d tokens are kept", count)
			}
		})
	})
}
