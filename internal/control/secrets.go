package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// SetSecret stores a tenant's secret, and starts an operation on each blueprint whose workloads have another value. With create, it replaces no value.
func (c *Controller) SetSecret(ctx context.Context, request Request, secret state.Secret, create bool) (change api.SecretChange, err error) {
	if err := c.store.Update(ctx, func(tx *store.Tx) (err error) {
		if change.Changed, err = c.putSecret(tx, secret, create); err == nil {
			c.spreadSecret(tx, request, secret)
		}
		return err
	}); err != nil {
		return change, err
	}
	// One transaction has room for some tens of blueprints. The others are seen to even if the caller has left.
	if err := c.inSteps(context.WithoutCancel(ctx), func(tx *store.Tx) { c.spreadSecret(tx, request, secret) }); err != nil {
		return change, err
	}
	change.Operations = []api.Operation{}
	c.store.Read(func(v *store.View) {
		change.Secret = DescribeSecret(v, cmp.Or(state.Secrets.Get(v, secret.Key()), &secret))
		for _, operation := range state.Operations.All(v) {
			// A retry finds those that the first attempt has started.
			if operation.Kind == api.OperationSecret && operation.Secret == secret.Key() && (operation.State == api.OperationRunning || !operation.Started.Before(secret.Updated)) {
				change.Operations = append(change.Operations, operation.Operation)
			}
		}
	})
	return change, nil
}

func (c *Controller) putSecret(tx *store.Tx, secret state.Secret, create bool) (changed bool, err error) {
	switch old := state.Secrets.Get(tx.View, secret.Key()); {
	case old != nil && old.SameValue(secret):
		return false, nil
	case old != nil && create:
		return false, api.Problemf(http.StatusConflict, "the secret %s exists; `hostler secret set` changes its value", secret.Name)
	}
	if err := state.CheckTenant(tx.View, secret.Tenant); err != nil {
		return false, err
	}
	for _, user := range UsersOfSecret(tx.View, secret) {
		if faults := secretFaults(tx.View, withSecret(*user, secret)); len(faults) > 0 {
			return false, api.Problemf(http.StatusUnprocessableEntity, "the blueprint %s could not take this value, so nothing was changed: %v", user.Spec.Name, faults[0])
		}
	}
	state.Secrets.Put(tx, secret)
	c.event(tx, api.EventSecretSet, secret.Tenant, "secret:"+secret.Name, "has a new value")
	return true, nil
}

func withSecret(blueprint state.Blueprint, secret state.Secret) state.Blueprint {
	secrets := cloned(blueprint.Secrets)
	secrets[secret.Name] = secret
	return blueprint.WithSecrets(secrets)
}

// spreadSecret gives a secret's stored value to the blueprints that have another, until the transaction is full.
func (c *Controller) spreadSecret(tx *store.Tx, request Request, named state.Secret) {
	secret := state.Secrets.Get(tx.View, named.Key())
	if secret == nil {
		return
	}
	for _, old := range UsersOfSecret(tx.View, *secret) {
		if tx.Full() || old.Deleting || old.Secrets[secret.Name].SameValue(*secret) {
			continue
		}
		next, operation := withSecret(*old, *secret), newOperation(request, api.OperationSecret)
		for state.Operations.Get(tx.View, operation.ID) != nil { // many are made in one millisecond
			operation = newOperation(request, api.OperationSecret)
		}
		operation.Blueprint, operation.Target, operation.Secret, operation.Changes = next.Spec.Name, next.Spec.Name, secret.Key(), diff(old, &next)
		if ahead := aheadOf(tx.View, old); len(ahead) > 0 {
			operation.Warnings = append(operation.Warnings, ahead[0].Name()+" and any others that are ahead of the restored state keep their values until "+next.Spec.Name+" is applied")
		}
		skipCanaries(tx.View, &next)
		putBlueprint(tx, next)
		state.Operations.Put(tx, operation)
	}
}

// UsersOfSecret returns the blueprints that use a tenant's secret.
func UsersOfSecret(v *store.View, secret state.Secret) []*state.Blueprint {
	return slices.DeleteFunc(state.Blueprints.All(v), func(b *state.Blueprint) bool { return b.Secrets[secret.Name].Key() != secret.Key() })
}

// DescribeSecret returns what may be shown of a secret.
func DescribeSecret(v *store.View, secret *state.Secret) api.Secret {
	described := api.Secret{Name: secret.Name, Tenant: secret.Tenant, Blueprint: secret.Blueprint, Updated: secret.Updated, UsedBy: []string{}}
	for _, blueprint := range UsersOfSecret(v, *secret) {
		for _, name := range blueprint.Spec.SecretUsers()[secret.Name] {
			described.UsedBy = append(described.UsedBy, blueprint.Workload(name).Name())
		}
	}
	return described
}

// RemoveSecret removes a tenant's secret that no blueprint and no run uses.
func (c *Controller) RemoveSecret(ctx context.Context, tenant, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		secret := state.Secrets.Get(tx.View, state.Secret{Tenant: tenant, Name: name}.Key())
		if secret == nil {
			return api.Problemf(http.StatusNotFound, "%s", noSecret(tx.View, tenant, name))
		}
		users := DescribeSecret(tx.View, secret).UsedBy
		for _, instance := range state.InstancesWorking.Find(tx.View, state.Yes) {
			if instance.Attached && state.Templates.Get(tx.View, instance.Template).Secrets[name].Key() == secret.Key() {
				users = append(users, instance.Name())
			}
		}
		if len(users) > 0 {
			return api.Problemf(http.StatusConflict, "the secret %s is used by %s; take it out there first", name, listed(users))
		}
		state.Secrets.Delete(tx, secret.Key())
		c.event(tx, api.EventSecretRemoved, tenant, "secret:"+name, "has been removed")
		return nil
	})
}

func tenantSecrets(v *store.View, tenant string) map[string]state.Secret {
	secrets := map[string]state.Secret{}
	for _, secret := range state.Secrets.All(v) {
		if secret.Tenant == tenant {
			secrets[secret.Name] = *secret
		}
	}
	return secrets
}

func noSecret(v *store.View, tenant, name string) string {
	advice := "`hostler secret create` makes one"
	if nearest := api.Nearest(name, slices.Sorted(maps.Keys(tenantSecrets(v, tenant)))); nearest != "" {
		advice = fmt.Sprintf("did you mean %q?", nearest)
	}
	return fmt.Sprintf("the tenant %s has no secret %.80q; %s", tenant, name, advice)
}

// runTemplate returns the template of a run, with the present values of its tenant's secrets.
func runTemplate(v *store.View, tenant string, spec api.Template, image link.Image) (state.Template, error) {
	template := state.NewTemplate(api.Service{Template: spec}, image).Confining(confines(state.GrantsOf(v, tenant), spec, false))
	if !spec.UsesSecrets() {
		return template, nil
	}
	secrets := tenantSecrets(v, tenant)
	for _, use := range spec.SecretUses() {
		if fault := useFault(v, tenant, use, secrets); fault != "" {
			return template, api.Problemf(http.StatusUnprocessableEntity, "%s", fault)
		}
	}
	return template.WithSecrets(secrets), nil
}
