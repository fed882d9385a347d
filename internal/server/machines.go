package server

import (
	"context"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/provider"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func (l *Leader) addMachineRoutes() {
	answer(l, route("GET /v1/providers", "list-providers", "List the providers of machines"), func(_ context.Context, in *Paging) (api.Page[api.ProviderStatus], error) {
		return read(l, func(v *store.View) (api.Page[api.ProviderStatus], error) {
			return page(*in, state.Providers.All(v), (*state.Provider).Key, func(p *state.Provider) api.ProviderStatus { return control.ProviderStatus(v, p) })
		})
	})
	answer(l, route("POST /v1/providers", "set-provider", "Add a provider of machines, or replace one"), l.setProvider)
	perform(l, route("DELETE /v1/providers/{name}", "remove-provider", "Forget a provider that has no machines"),
		func(ctx context.Context, in *ByName) error { return l.Control.RemoveProvider(ctx, in.Name) })
	answer(l, route("GET /v1/machines", "list-machines", "List the machines that providers have been asked for"), l.listMachines)
	perform(l, route("DELETE /v1/machines/{name}", "forget-machine", "Forget a machine that its provider cannot delete"),
		func(ctx context.Context, in *ByName) error { return l.Control.ForgetMachine(ctx, in.Name) })
}

func (l *Leader) setProvider(ctx context.Context, in *body[api.Provider]) (shown api.ProviderStatus, err error) {
	stored := state.Provider{Spec: in.Body.WithDefaults()}
	if faults := stored.Spec.Validate(); len(faults) > 0 {
		return shown, api.Invalid("the provider", faults)
	}
	entryOf(ctx).Object = stored.Key()
	var credential string
	if hosts := stored.Spec.SSH; hosts != nil {
		if err := (provider.SSH{SSHProvider: *hosts}).Check(); err != nil {
			return shown, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
		}
		credential, hosts.Key = hosts.Key, ""
	} else {
		program := stored.Spec.Exec
		credential, program.Config, entryOf(ctx).Detail = program.Config, "", program.Path
	}
	if stored.SealedCredential, err = l.Sealer.Seal(stored.CredentialLabel(), []byte(credential)); err != nil {
		return shown, l.cannotSeal(err)
	}
	if err := l.Control.SetProvider(ctx, stored); err != nil {
		return shown, err
	}
	return read(l, func(v *store.View) (api.ProviderStatus, error) { return control.ProviderStatus(v, &stored), nil })
}

func (l *Leader) listMachines(ctx context.Context, in *Paging) (api.Page[api.MachineStatus], error) {
	isAdmin, sees := callerOf(ctx).IsAdmin(), sightOf(ctx)
	return read(l, func(v *store.View) (api.Page[api.MachineStatus], error) {
		seen := slices.DeleteFunc(state.Machines.All(v), func(m *state.Machine) bool { return !isAdmin && (m.Group.Tenant == "" || !sees(m.Group.Tenant)) })
		return page(*in, seen, (*state.Machine).Key, func(m *state.Machine) api.MachineStatus { return control.MachineStatus(v, m, isAdmin) })
	})
}
