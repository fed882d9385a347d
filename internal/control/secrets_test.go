package control

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func (w *world) setSecret(value string) api.SecretChange {
	w.t.Helper()
	change, err := w.SetSecret(context.Background(), anyRequest, state.Secret{Tenant: api.DefaultTenant, Name: "pw", Sealed: []byte(value), Version: value, Updated: now()}, false)
	w.must(err)
	w.settle()
	return change
}

// given returns the value of pw in each instance that runs.
func (w *world) given(prefix string) (values string) {
	running := w.at(prefix)
	w.store.Read(func(v *store.View) {
		for _, instance := range running {
			values += string(state.Templates.Get(v, instance.Template).Secrets["pw"].Sealed) + " "
		}
	})
	return strings.TrimSpace(values)
}

func TestANewValueRollsServicesAndLetsJobsGoOn(t *testing.T) {
	simulate(t, []string{"n1", "n2"}, func(w *world) {
		w.setSecret("one")
		const uses = "<<: *p, env: {PW: {secret: pw}}"
		w.submit("default", "shop", "services: {web: {"+uses+", count: 2}, other: *p}, jobs: {done: {"+uses+"}, long: {"+uses+", count: 2, parallelism: 1}}")
		w.exit(0, w.at("shop/done")...)
		other := w.at("shop/other")[0].ID
		change := w.setSecret("two")
		w.want("operations", len(change.Operations), 1)
		w.expect(change.Operations[0], api.OperationSucceeded, "")
		before := w.given("shop/long")
		w.exit(0, w.at("shop/long")...)
		if got := fmt.Sprint(w.given("shop/web"), ",", w.given("shop/done"), ",", before, ",", w.given("shop/long")); got != "two two,,one,two" || w.at("shop/other")[0].ID != other {
			t.Fatalf("the values are %q, or another service was replaced", got)
		}
		if again := w.setSecret("two"); again.Changed {
			t.Fatalf("the same value is a change: %+v", again)
		}
		if err := w.RemoveSecret(context.Background(), api.DefaultTenant, "pw"); !strings.Contains(fmt.Sprint(err), "used by shop/done, shop/long, shop/web") {
			t.Fatalf("removing it: %v", err)
		}
	})
}

func TestASecretReachesMoreBlueprintsThanFitInATransaction(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		const users = 70
		w.setSecret("one")
		for i := range users {
			w.apply(fmt.Sprint("app", i), map[string]string{"web": "env: {PW: {secret: pw}}"})
		}
		w.settle()
		w.want("operations", len(w.setSecret("two").Operations), users)
		w.want("instances with the new value", strings.Count(w.given("app"), "two"), users)
	})
}

func TestABlueprintsOwnSecretOutlastsAVersionWithoutIt(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		const text = "secrets: {pw: {env: PW}}, services: {web: {<<: *p, env: {PW: {secret: pw}}}}"
		w.setSecret("tenant's")
		proposal := w.proposal("default", "shop", text)
		if _, err := w.Plan(proposal); !strings.Contains(fmt.Sprint(err), `services.web.env.PW: the blueprint's secret "pw" has no value`) {
			t.Fatalf("with no value: %v", err)
		}
		proposal.Secrets = map[string]state.Secret{"pw": {Tenant: "default", Blueprint: "shop", Name: "pw", Sealed: []byte("own"), Version: "own"}}
		for _, changes := range []int{1, 0} {
			operation, err := w.Apply(context.Background(), anyRequest, proposal)
			w.must(err)
			w.want("changes", len(operation.Changes), changes)
			w.settle()
		}
		w.submit("default", "shop", "services: {web: *p}")
		w.succeeds(w.Rollback(context.Background(), anyRequest, "shop", 0))
		if w.setSecret("another"); w.given("shop/") != "own" {
			t.Fatalf("the value is %q", w.given("shop/"))
		}
	})
}

func TestANewValueReachesQueuedJobsAndDoesNotWaitBehindAFailedOne(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.setSecret("one")
		const uses = "<<: *p, env: {PW: {secret: pw}}"
		w.submit("default", "shop", "services: {web: {"+uses+", after: [migrate]}}, jobs: {migrate: {"+uses+", cpu: 4}}")
		w.submit("default", "queued", "jobs: {gang: {"+uses+", gang: true, count: 2}}")
		change := w.setSecret("two")
		w.exit(1, w.at("shop/migrate")...)
		for _, operation := range change.Operations {
			if operation.Blueprint == "shop" {
				w.expect(operation, api.OperationFailed, "shop/migrate-0 failed")
			}
		}
		if got := w.given("queued/"); got != "two two" {
			t.Fatalf("the values are %q", got)
		}
	})
}
