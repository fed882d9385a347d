//go:build linux

package simulation

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// users make requests, and remember what they were told. Their fields are under the world's mu.
type users struct {
	*world
	asked int
	// busy holds what a request is under way for. Each thing has one at a time, so that it is known which came last.
	busy map[string]bool
	// operations and leases hold those that have been acknowledged, and released the IDs of the leases whose end has.
	operations []api.Operation
	leases     []api.Lease
	released   map[string]bool
	// applied holds, for each blueprint that no later request has changed, the version and the hash of what was applied.
	applied map[string]application
}

type application struct {
	version int
	hash    string
}

func newUsers(w *world) users {
	return users{world: w, busy: map[string]bool{}, released: map[string]bool{}, applied: map[string]application{}}
}

func (u *users) begin() {
	u.apply(steady, variant{})
	for _, name := range changing {
		if u.pass(10 * time.Millisecond); name != hog {
			u.apply(name, variant{version: 1, count: 2})
		}
	}
	u.pass(upTo(u.script, 2*time.Second))
}

func (u *users) requests() []func() {
	return []func(){u.applyAny, u.applyAny, u.destroyAny, u.scale, u.restart, u.lease, u.release, u.drain, u.rebalance, u.moveVolume, u.migrate, u.power}
}

// ask sends a request to one that says that it leads, and again with the same key until it has an answer. Sometimes it
// takes that for lost, and then must get the same ID again. A refusal is an answer, but only others go to acknowledged.
func ask[T any](u *users, subject, what string, send func(*term, control.Request) (T, error), id func(T) string, acknowledged func(T)) {
	request := control.Request{Tenant: api.DefaultTenant, ForTenant: true, Timeout: api.Duration(2 * time.Minute)}
	if !locked(u.world, func() bool {
		free := !u.busy[subject]
		u.asked, u.busy[subject] = u.asked+1, true
		request.IdempotencyKey = fmt.Sprint("key-", u.asked)
		return free
	}) {
		return
	}
	u.note("a user asks to %s", what)
	go func() {
		defer u.change(func() { delete(u.busy, subject) })
		for first := ""; u.alive.Err() == nil; wake.Sleep(u.alive, 200*time.Millisecond) {
			terms, dice := u.terms(), u.luck(request.IdempotencyKey)
			if len(terms) == 0 {
				continue
			}
			leader := pick(dice, terms)
			answer, err := send(leader, request)
			problem, refused := errors.AsType[*api.Problem](err)
			switch {
			case leader.Err() != nil && err != nil, errors.Is(err, store.ErrStopped):
				continue
			case err != nil && (!refused || problem.Status == http.StatusInternalServerError):
				u.breach(api.PromiseEnds, "the request to %s fails: %v", what, err)
			case err != nil:
				u.note("%s refuses to %s: %v", leader.Name, what, err)
			case first != "" && id(answer) != first:
				u.breach(api.PromiseKept, "the request to %s was answered with %s, and its repetition with %s", what, first, id(answer))
			case first == "":
				u.note("%s agrees to %s: %s", leader.Name, what, id(answer))
				if u.change(func() { acknowledged(answer) }); dice.IntN(5) == 0 && id(answer) != "" {
					first = id(answer)
					continue
				}
			}
			return
		}
	}()
}

// operate asks for an operation. Then, which may be nil, is called under mu if it is acknowledged.
func (u *users) operate(subject, what string, send func(*term, control.Request) (api.Operation, error), then func(api.Operation)) {
	ask(u, subject, what, send, func(o api.Operation) string { return o.ID }, func(o api.Operation) {
		if u.operations = append(u.operations, o); then != nil {
			then(o)
		}
	})
}

func (u *users) apply(name string, v variant) {
	proposal := propose(name, v)
	u.operate(name, fmt.Sprintf("apply %s %+v", name, v), func(t *term, r control.Request) (api.Operation, error) {
		return t.Control.Apply(t, r, proposal)
	}, func(o api.Operation) { u.applied[name] = application{o.Version, state.Hash(proposal.Spec)} })
}

func (u *users) applyAny() {
	u.apply(pick(u.script, changing), variant{version: 1 + u.script.IntN(3), count: 1 + u.script.IntN(3), bad: u.script.IntN(4) == 0})
}

func (u *users) destroy(name string, withData bool) {
	u.operate(name, "destroy "+name, func(t *term, r control.Request) (api.Operation, error) {
		r.DeleteDisks, r.DeleteVolumes = withData, withData
		return t.Control.Destroy(t, r, name)
	}, func(api.Operation) { delete(u.applied, name) })
}

// destroyAny keeps all data, and often brings the blueprint back while it is still being removed.
func (u *users) destroyAny() {
	name, pause := pick(u.script, changing), upTo(u.script, 3*time.Second)
	if u.destroy(name, false); u.script.IntN(3) > 0 {
		u.pass(pause)
		u.apply(name, variant{version: 1, count: 2})
	}
}

func (u *users) anyService() (blueprint, ref string) {
	service := pick(u.script, [][2]string{{"web", "front"}, {"db", "store"}, {"db", "lock"}, {"ci", "box"}})
	return service[0], service[0] + "/" + service[1]
}

func (u *users) scale() {
	name, ref := u.anyService()
	count := u.script.IntN(4)
	u.operate(name, fmt.Sprint("scale ", ref, " to ", count), func(t *term, r control.Request) (api.Operation, error) {
		return t.Control.Scale(t, r, api.ScaleRequest{Ref: ref, Count: count})
	}, nil)
}

func (u *users) restart() {
	name, ref := u.anyService()
	u.operate(name, "restart "+ref, func(t *term, r control.Request) (api.Operation, error) { return t.Control.Restart(t, r, ref) }, nil)
}

func (u *users) lease() {
	wanted := api.LeaseRequest{Pools: []api.Want{{Pool: "ci/box", Count: 1 + u.script.IntN(2)}}, TTL: api.Duration(time.Second + u.span())}.WithDefaults()
	ask(u, fmt.Sprint("lease ", u.script.IntN(4)), "lease ci/box", func(t *term, r control.Request) (state.Lease, error) {
		r.Timeout = api.Duration(15 * time.Second)
		return t.Control.Lease(t, r, wanted)
	}, func(l state.Lease) string { return l.ID }, func(l state.Lease) { u.leases = append(u.leases, l.Lease) })
}

func (u *users) release() {
	back, leases := u.script.IntN(3), locked(u.world, func() []api.Lease { return u.leases })
	if len(leases) == 0 {
		u.lease()
		return
	}
	id := leases[max(len(leases)-1-back, 0)].ID
	ask(u, id, "release "+id, func(t *term, _ control.Request) (api.Lease, error) { return t.Control.Release(t, id, false) },
		func(l api.Lease) string { return l.ID }, func(api.Lease) { u.released[id] = true })
}

func (u *users) drain() {
	name, cold := pick(u.script, u.nodes).name, u.script.IntN(4) == 0
	if u.script.IntN(2) == 0 {
		u.resume(name)
		return
	}
	u.operate(name, "drain "+name, func(t *term, r control.Request) (api.Operation, error) {
		r.Cold = cold
		return t.Control.Drain(t, r, name)
	}, nil)
}

func (u *users) resume(name string) {
	ask(u, name, "resume "+name, func(t *term, _ control.Request) (string, error) { return "", t.Control.Restrict(t, name, false) },
		func(string) string { return "" }, func(string) {})
}

func (u *users) rebalance() {
	wanted := api.RebalanceRequest{FreeAny: u.script.IntN(2) == 0, Budget: 1 + u.script.IntN(3)}
	u.operate("rebalance", "rebalance", func(t *term, r control.Request) (api.Operation, error) { return t.Control.Rebalance(t, r, wanted) }, nil)
}

func (u *users) moveVolume() {
	name, to := fmt.Sprint("data-", u.script.IntN(2)), pick(u.script, u.nodes).name
	u.operate(name, "move db/"+name+" to "+to, func(t *term, r control.Request) (api.Operation, error) {
		return t.Control.MoveVolume(t, r, "db", name, to)
	}, nil)
}

// onVM asks for something of one of the VMs, if a leader knows of it.
func (u *users) onVM(verb string, send func(t *term, r control.Request, id string) (api.Operation, error)) {
	name, id := pick(u.script, []string{"pet", "lone", "cattle"}), ""
	for _, t := range u.terms() {
		t.Store.Read(func(v *store.View) {
			found := state.InstancesByWorkload.Find(v, "default:lab/"+name)
			if at := slices.IndexFunc(found, func(i *state.Instance) bool { return !i.Leaving }); at >= 0 {
				id = found[at].ID
			}
		})
	}
	if id != "" {
		u.operate(id, verb+" lab/"+name+"-0 "+id, func(t *term, r control.Request) (api.Operation, error) { return send(t, r, id) }, nil)
	}
}

func (u *users) migrate() {
	wanted := api.MigrateRequest{Cold: u.script.IntN(4) == 0}
	u.onVM(fmt.Sprintf("migrate %+v", wanted), func(t *term, r control.Request, id string) (api.Operation, error) {
		return t.Control.Migrate(t, r, id, wanted)
	})
}

func (u *users) power() {
	actions := []api.PowerAction{api.PowerStart, api.PowerStart, api.PowerStop, api.PowerReboot, api.PowerPause, api.PowerResume}
	wanted := api.PowerRequest{Action: pick(u.script, actions)}
	u.onVM(string(wanted.Action), func(t *term, r control.Request, id string) (api.Operation, error) {
		return t.Control.Power(t, r, id, wanted)
	})
}

// checkKept holds the tables to all that has been acknowledged.
func (u *users) checkKept(v *store.View) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, told := range u.operations {
		if state.Operations.Get(v, told.ID) == nil {
			u.breach(api.PromiseKept, "%s, %s of %s, was acknowledged and is not there", told.ID, told.Kind, told.Target)
		}
	}
	for name, told := range u.applied {
		found := state.Blueprints.Get(v, "default:"+name)
		if found == nil || found.Deleting || found.Version < told.version || found.Version == told.version && state.Hash(found.Spec) != told.hash {
			u.breach(api.PromiseKept, "version %d of %s was acknowledged and is not there", told.version, name)
		}
	}
	holders := map[string]string{}
	for _, told := range u.leases {
		if found := state.Leases.Get(v, told.ID); found == nil || u.released[told.ID] && !found.State.Ended() {
			u.breach(api.PromiseKept, "%s is not as was acknowledged", told.ID)
		}
		for _, leased := range told.Instances {
			if other := holders[leased.ID]; other != "" {
				u.breach(api.PromiseLeasedOnce, "%s was given to %s and to %s", leased.ID, other, told.ID)
			}
			holders[leased.ID] = told.ID
		}
	}
}
