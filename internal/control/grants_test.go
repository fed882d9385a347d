package control

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func withTeams(t *testing.T, test func(*world)) {
	simulate(t, nil, func(w *world) {
		w.describe = func(_ string, m *link.Machine) {
			m.Addresses, m.Traits = []netip.Addr{netip.MustParseAddr("198.51.100.1")}, map[string]string{api.TraitVM: "true"}
		}
		w.connect("n1")
		_, err := w.CreateTenant(context.Background(), "eng/web", api.TenantSpec{})
		w.must(err)
		test(w)
	})
}

// change takes words like +process, -nodes, vm-only and force.
func (w *world) change(tenant, words string) error {
	var change api.GrantChange
	for word := range strings.FieldsSeq(words) {
		switch word[0] {
		case '+':
			change.Grant = append(change.Grant, word[1:])
		case '-':
			change.Revoke = append(change.Revoke, word[1:])
		case 'v':
			change.VMOnly = new(true)
		default:
			change.Force = true
		}
	}
	_, err := w.ChangeGrants(context.Background(), tenant, change)
	return err
}

func (w *world) offer(tenant, name, text string) error {
	proposal := w.proposal(tenant, name, text)
	proposal.Images = map[string]link.Image{"app": {Digest: "good"}}
	_, err := w.Apply(context.Background(), anyRequest, proposal)
	w.settle()
	return err
}

func (w *world) confined() (count int) {
	all := w.instances()
	w.store.Read(func(v *store.View) {
		for _, instance := range all {
			if instance.Ready() && state.Templates.Get(v, instance.Template).Confined {
				count++
			}
		}
	})
	return count
}

func TestGrantsAreInheritedAndGoWithTheirTenant(t *testing.T) {
	withTeams(t, func(w *world) {
		ctx, processes := context.Background(), "services: {web: *p}"
		w.wantError(w.offer("eng/web", "shop", processes), "`hostler tenant grant eng/web process`")
		w.must(w.change("eng/web", "+process"))
		w.wantError(w.offer("eng", "shop", processes), "services.web.kind: needs the grant process")
		w.must(w.RemoveTenant(ctx, "eng/web"))
		_, err := w.CreateTenant(ctx, "eng/web", api.TenantSpec{})
		w.must(err)
		_, err = w.Plan(w.proposal("eng/web", "shop", processes))
		w.wantError(err, "needs the grant process")
		_, err = w.StartRun(ctx, "eng/web", api.RunRequest{Template: api.Template{Kind: api.KindProcess}}.WithDefaults(), link.Image{})
		w.wantError(err, "needs the grant process")
		w.wantError(w.CreateNetwork(ctx, api.Network{Tenant: "eng", Name: "lan", NetworkSpec: api.NetworkSpec{Range: "192.0.2.0/28", Floating: true}}, api.SightOf("eng")), "floating=192.0.2.0/28")

		w.must(w.change("eng", "+process"))
		w.must(w.offer("eng/web", "shop", processes))
		w.wantError(w.change("eng/web", "-process"), "through the grant process to eng")
		w.wantError(w.change("eng", "-process"), "eng/web:shop: services.web.kind needs the grant process")
		w.must(w.offer("eng/web", "shop", "services: {web: {image: app}}"))
		// These nodes fetch no image ahead, so the rollout stalls, and the old instance is what still uses the grant.
		w.wantError(w.change("eng", "-process"), "eng/web:shop/web-0: kind needs the grant process")
		w.must(w.change("eng", "-process force"))
		w.settle()
		w.want("confined", w.confined(), 1)
		_, err = w.Rollback(ctx, Request{Tenant: "eng/web"}, "shop", 0)
		w.wantError(err, "needs the grant process")

		w.must(w.change("default", "-process"))
		w.elect()
		w.wantError(w.offer("default", "shop", processes), "needs the grant process")
	})
}

func TestAForcedRevocationStopsOnlyWhatNeedsTheGrant(t *testing.T) {
	withTeams(t, func(w *world) {
		w.must(w.change("eng", "+all"))
		w.must(w.offer("eng/web", "shop", `services: {many: {<<: *p, cpu: 0.001, count: 150}, web: {image: app, publish: [25, 8080], routes: [{host: a.test, port: 80}]},
			db: {kind: vm, image: app, volumes: {/data: {host: /srv}}}}, allow: [{from: web, to: 198.51.100.0/24, ports: 22}]`))
		before := w.instances()
		db, web := before[0], before[len(before)-1]
		w.must(w.change("eng", "-process -host-path=/ -port=1-65535 -ingress=* -nodes force"))
		w.elect()
		w.settle()
		w.want("ready", w.count((*state.Instance).Ready), 1)
		w.want("waiting", w.count(func(i *state.Instance) bool {
			return i.Held && strings.Contains(i.Status.Reason, "needs the grant process")
		}), 150)
		served := func(routes, ports int, offNodes bool) {
			w.store.Read(func(v *store.View) {
				service, bounds := state.Services.Get(v, web.WorkloadKey()), state.Policies.Get(v, web.BlueprintKey()).Bounds
				if len(service.Routes) != routes || len(service.Publish) != ports || bounds.OffNodes != offNodes || state.Instances.Get(v, web.ID).Generation != 1 {
					w.t.Fatalf("web is %+v, within %+v", service, bounds)
				}
				if vm := state.Instances.Get(v, db.ID); vm == nil || vm.Status.State != api.StateStopped {
					w.t.Fatalf("the VM is %+v", vm)
				}
			})
		}
		served(0, 1, true)
		_, err := w.Power(context.Background(), anyRequest, db.ID, api.PowerRequest{Action: api.PowerStart})
		w.wantError(err, "needs the grant host-path=/srv")

		w.must(w.change("eng/web", "+all"))
		w.settle()
		served(1, 2, false)
		w.want("ready", w.count((*state.Instance).Ready), 151)
	})
}

func TestConfinementFollowsTheGrantsWithoutNeedlessRestarts(t *testing.T) {
	withTeams(t, func(w *world) {
		const shop = "services: {web: {image: app}, router: {image: app, capabilities: {add: [NET_ADMIN]}}}, jobs: {migrate: {image: app, count: 0}}"
		w.must(w.change("eng", "+capability=NET_ADMIN +ingress=*"))
		w.must(w.offer("eng", "shop", shop))
		w.want("confined", w.confined(), 1)
		first := w.instances()
		w.must(w.change("eng", "+all"))
		w.must(w.offer("eng", "shop", shop))
		w.want("untouched", w.count(func(i *state.Instance) bool { return i.ID == first[0].ID || i.ID == first[1].ID }), 2)

		w.must(w.offer("eng", "shop", strings.ReplaceAll(shop, "image: app", "image: app, cpu: 0.2")))
		w.want("confined", w.confined(), 0)
		run := func() (run int) {
			w.store.Read(func(v *store.View) { run = state.Services.Get(v, "eng:shop/migrate").Progress.Run })
			return run
		}
		before := run()
		w.wantError(w.change("eng", "-unconfined"), "eng:shop/web-0: it needs the grant unconfined")
		w.must(w.change("eng", "-unconfined force"))
		w.settle()
		w.want("confined", w.confined(), 1)
		w.want("ready", w.count((*state.Instance).Ready), 2)
		w.want("the job's run", run(), before)
	})
}

func TestALeaseNeedsThePoolsGrants(t *testing.T) {
	withTeams(t, func(w *world) {
		const pools = "pools: {plain: {image: app, max: 1}, host: *p, near: {image: app}}, allow: [{from: near, to: 198.51.100.1, ports: 22}]"
		w.must(w.offer("default", "ci", pools))
		w.want("confined", w.confined(), 2)
		w.ask("eng", "plain,host").refused("default:ci/host.kind: needs the grant process")
		w.ask("eng", "near").refused("needs the grant nodes")
		w.ask("eng", "plain").granted()

		waiter := w.ask("eng", "plain")
		w.must(w.offer("default", "ci", strings.Replace(pools, "max: 1", "max: 2, privileged: true", 1)))
		waiter.refused("needs the grant privileged")

		w.must(w.change("eng", "+process"))
		lease := w.ask("eng/web", "host").granted()
		w.wantError(w.change("eng", "-process"), lease.ID)
		w.must(w.change("eng", "vm-only force"))
		w.settle()
		w.want("leased", w.count(func(i *state.Instance) bool { return i.Lease != "" }), 0)
		w.ask("eng/web", "host").refused("is no VM")
	})
}
