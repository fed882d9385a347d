package control

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// fill stores so many rows, in far fewer commits than asking for each would take.
func (w *world) fill(count int, put func(tx *store.Tx, i int)) {
	w.t.Helper()
	i := 0
	w.must(w.inSteps(context.Background(), func(tx *store.Tx) {
		for ; i < count && !tx.Full(); i++ {
			put(tx, i)
		}
	}))
}

// withoutLoops runs a test on a leader that only answers, so that rows cost nothing but their room.
func withoutLoops(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, term: context.Background()}
		tables, err := store.Open(context.Background(), state.Schema, &w.backend)
		w.must(err)
		go func() { _ = tables.Run(t.Context()) }()
		w.Controller, err = New(context.Background(), tables, Config{})
		w.must(err)
		test(w)
	})
}

func TestAccessHasLimits(t *testing.T) {
	withoutLoops(t, func(w *world) {
		ctx := context.Background()
		member := func(i int) api.Member {
			return api.Member{Name: fmt.Sprint(api.UserPrefix, i), Binding: api.Binding{Tenant: api.DefaultTenant, Role: api.RoleViewer}}
		}
		w.fill(maxMembers-1, func(tx *store.Tx, i int) { state.Memberships.Put(tx, state.Membership{Member: member(i)}) })
		w.must(w.AddMember(ctx, member(-1)))
		w.wantError(w.AddMember(ctx, member(-2)), "which is the limit")

		person := Person{User: "1"}
		for i := range maxGroups {
			person.Groups = append(person.Groups, fmt.Sprint(i))
		}
		signedIn, err := w.SignIn(ctx, person, time.Hour)
		w.must(err)
		person.Groups = append(person.Groups, "more")
		_, err = w.SignIn(ctx, person, time.Hour)
		w.wantError(err, "over the limit")

		for range maxTokenBrowsers + 1 {
			_, err := w.LinkBrowser(ctx, auth.HashToken(signedIn.Token), time.Hour)
			w.must(err)
		}
		w.store.Read(func(v *store.View) { w.want("browsers", state.Browsers.Len(v), maxTokenBrowsers) })
		w.must(w.RevokeToken(ctx, signedIn.ID))

		token := func(i int) state.Token {
			name := fmt.Sprint("t", i)
			return state.Token{Hash: name, Token: api.Token{ID: name, Name: name, Tenant: api.DefaultTenant, Roles: []api.Binding{{Tenant: api.DefaultTenant, Role: api.RoleViewer}}, Expires: now().Add(time.Hour)}}
		}
		w.fill(maxTenantTokens-1, func(tx *store.Tx, i int) { state.Tokens.Put(tx, token(i)) })
		_, err = w.IssueToken(ctx, token(-1))
		w.must(err)
		_, err = w.IssueToken(ctx, token(-2))
		w.wantError(err, "which is the limit")
	})
}

func TestNodesHaveLimits(t *testing.T) {
	withoutLoops(t, func(w *world) {
		w.connect("n1")
		labels := map[string]string{}
		for i := range maxLabels {
			labels[fmt.Sprint("k", i)] = "v"
		}
		w.must(w.ChangeNode(context.Background(), "n1", api.NodeChange{Labels: labels}))
		w.wantError(w.ChangeNode(context.Background(), "n1", api.NodeChange{Labels: map[string]string{"more": "v"}}), "over the limit")

		w.fill(link.MaxNodes-2, func(tx *store.Tx, i int) {
			state.Nodes.Put(tx, state.Node{Name: fmt.Sprint("gone", i), Number: i + 2, Removed: true})
		})
		w.connect("last")
		w.wantError(w.NodeConnected(context.Background(), Credential{Name: "more", Key: "more", Server: true}, link.Machine{}), "which is its limit")
	})
}

func TestWaitingLeasesHaveALimit(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.submit(api.DefaultTenant, "ci", "pools: {p: {kind: process, command: [run], ready: 0}}")
		w.settle()
		w.depose()
		tables, err := store.Open(context.Background(), state.Schema, &w.backend)
		w.must(err)
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		go func() { _ = tables.Run(ctx) }()
		w.Controller, err = New(ctx, tables, Config{}) // its loops, which would serve them, do not run
		w.must(err)
		w.connect("n1")
		w.fill(maxWaiting-1, func(tx *store.Tx, i int) {
			state.Leases.Put(tx, state.Lease{Lease: api.Lease{ID: fmt.Sprint("lease-", i), State: api.LeaseWaiting}})
		})
		answers := make(chan error, 2)
		for waiting := range 2 {
			go func() {
				_, err := w.Lease(ctx, Request{Tenant: api.DefaultTenant, IdempotencyKey: randomHex(8), Timeout: api.Duration(time.Hour)}, api.LeaseRequest{Pools: []api.Want{{Pool: "ci/p"}}}.WithDefaults())
				answers <- err
			}()
			synctest.Wait()
			w.want("answers", len(answers), waiting)
		}
		w.wantError(<-answers, "which is the limit")
	})
}

func TestEndedLeasesAreForgotten(t *testing.T) {
	withoutLoops(t, func(w *world) {
		const all = keptLeases + 2*pruneSurplus + 1
		w.fill(all, func(tx *store.Tx, i int) {
			state.Leases.Put(tx, state.Lease{Lease: api.Lease{ID: fmt.Sprint("lease-", i), State: api.LeaseReleased, Ended: now().Add(time.Duration(i) * time.Second)}})
		})
		w.must(w.drain(context.Background(), &w.history))
		w.store.Read(func(v *store.View) {
			if kept := state.Leases.Len(v); kept < keptLeases || kept > keptLeases+pruneSurplus || state.Leases.Get(v, fmt.Sprint("lease-", all-keptLeases)) == nil {
				t.Errorf("%d are kept, or not the newest", kept)
			}
		})
	})
}

func TestNetworksHaveALimit(t *testing.T) {
	withoutLoops(t, func(w *world) {
		w.connect("n1") // which makes the default one
		w.fill(maxNetworks-2, func(tx *store.Tx, i int) {
			state.Networks.Put(tx, state.Network{Tenant: "other", Name: fmt.Sprint("n", i), Network: link.Network{Number: i + 2}})
		})
		create := func(name, addresses string) error {
			return w.CreateNetwork(context.Background(), api.Network{Tenant: api.DefaultTenant, Name: name, NetworkSpec: api.NetworkSpec{Range: addresses}}, func(string) bool { return true })
		}
		w.must(create("last", "192.168.1.0/24"))
		w.wantError(create("more", "192.168.2.0/24"), "which is its limit")
	})
}

func TestAMoveHasALimit(t *testing.T) {
	for _, count := range []int{maxMoved, maxMoved + 1} {
		simulate(t, []string{"n1", "n2"}, func(w *world) {
			volumes, services := "shared: {}", ""
			for i := range count - 1 {
				volumes += fmt.Sprintf(", v%d: {}", i)
				services += fmt.Sprintf("s%dx: {<<: *p, volumes: {/shared: shared, /own: v%[1]d}}, ", i)
			}
			w.runShop("volumes: {" + volumes + "}, services: {" + services + "}")
			_, err := w.MoveVolume(context.Background(), anyRequest, "shop", "shared", map[string]string{"n1": "n2", "n2": "n1"}[w.instances()[0].Node])
			if count > maxMoved {
				w.wantRefusal(err, "over the limit")
			} else {
				w.must(err)
			}
		})
	}
}
