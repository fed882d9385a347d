package server

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const mostTroubles = 50

const (
	gravityPending = iota + 1
	gravityUnready
	gravityFailed
	gravityLost
)

// gravity grades how badly off an instance is. It is 0 for one that is as it should be, or on its way there.
func gravity(i api.Instance) int {
	switch {
	case i.State == api.StateLost:
		return gravityLost
	case i.State == api.StateFailed, !i.Ready && i.LastExit != nil && i.LastExit.Code != 0 && (i.State == api.StateStarting || i.State == api.StateRunning):
		return gravityFailed
	case !i.Ready && i.Reason != "" && (i.State == api.StateStarting || i.State == api.StateRunning):
		return gravityUnready
	case i.State == api.StatePending:
		return gravityPending
	}
	return 0
}

// isTroubled leaves out an instance that another has replaced, and one that is still within its time to become ready for the first time.
func isTroubled(stored *state.Instance, shown api.Instance) bool {
	grade := gravity(shown)
	return !stored.Lost && grade > 0 && (grade != gravityUnready || stored.Served || stored.Failing())
}

func (l *Leader) summarize(ctx context.Context, in *Coverage) (api.Summary, error) {
	summary, worst, covers := api.Summary{States: map[string]int{}, Troubles: []api.Trouble{}}, map[string]api.Trouble{}, in.covers(ctx)
	caller := callerOf(ctx)
	l.Store.Read(func(v *store.View) {
		for instance := range state.Instances.Each(v) {
			if !covers(instance.Tenant) && !covers(instance.Holder) || !listed(v, instance) || instance.Lost { // another has its place
				continue
			}
			shown := instanceFor(v, caller, instance)
			if summary.States[string(shown.State)]++; !shown.State.Finished() {
				summary.Instances++
			}
			if shown.Ready {
				summary.Ready++
			}
			if isTroubled(instance, shown) {
				trouble := worst[instance.WorkloadKey()]
				if trouble.Count++; trouble.Count == 1 || cmp.Or(gravity(shown)-gravity(trouble.Sample), trouble.Sample.Index-shown.Index) > 0 {
					trouble.Sample = shown
				}
				worst[instance.WorkloadKey()] = trouble
			}
		}
	})
	troubles := slices.SortedFunc(maps.Values(worst), func(a, b api.Trouble) int {
		return cmp.Or(gravity(b.Sample)-gravity(a.Sample), cmp.Compare(a.Sample.Tenant, b.Sample.Tenant), cmp.Compare(a.Sample.Name, b.Sample.Name))
	})
	samples := make([]api.Instance, min(len(troubles), mostTroubles))
	for i := range samples {
		samples[i] = troubles[i].Sample
	}
	err := l.addReasons(samples, sightOf(ctx))
	for i, sample := range samples {
		summary.Troubles = append(summary.Troubles, api.Trouble{Count: troubles[i].Count, Sample: sample})
	}
	summary.Troubled = len(troubles)
	return summary, err
}
