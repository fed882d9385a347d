package control

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// withSecrets gives a blueprint's next record the present values of the secrets that it uses. One that is missing is left for secretFaults.
func (p Proposal) withSecrets(v *store.View, next state.Blueprint) state.Blueprint {
	secrets, old := map[string]state.Secret{}, blueprintOf(v, next.Spec.Tenant, next.Spec.Name)
	for name := range next.Spec.SecretUsers() {
		_, own := next.Spec.Secrets[name]
		given, brought := p.Secrets[name]
		switch present := old.Secrets[name]; {
		case !own:
			if stored := state.Secrets.Get(v, state.Secret{Tenant: next.Spec.Tenant, Name: name}.Key()); stored != nil {
				secrets[name] = *stored
			}
		case present.Blueprint != "" && !old.Deleting && (!brought || given.SameValue(present)):
			secrets[name] = present
		case brought:
			secrets[name] = given
		}
	}
	return next.WithSecrets(secrets)
}

// secretFaults finds the secrets that a blueprint names and cannot have.
func secretFaults(v *store.View, next state.Blueprint) (faults []api.FieldError) {
	workloads, size := next.Spec.Workloads(), api.Size(0)
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		for _, use := range workloads[name].SecretUses() {
			secret, found := next.Secrets[use.Secret]
			fault := useFault(v, next.Spec.Tenant, use, next.Secrets)
			if _, own := next.Spec.Secrets[use.Secret]; own && !found {
				fault = fmt.Sprintf("the blueprint's secret %q has no value; apply the blueprint's file, which brings one", use.Secret)
			}
			if size += api.Size(len(secret.Sealed)); fault != "" {
				faults = append(faults, api.FieldError{Path: append(pathOf(next.Spec, name, use.Key), use.At), Message: fault})
			}
		}
	}
	if size > api.MaxBlueprintSize {
		faults = append(faults, api.FieldError{Path: []string{"secrets"}, Message: fmt.Sprintf("counted at each use, they come to %s, over the limit of 4 MiB; split the blueprint", size.Rounded())})
	}
	return faults
}

func useFault(v *store.View, tenant string, use api.SecretUse, secrets map[string]state.Secret) string {
	switch secret, found := secrets[use.Secret]; {
	case !found:
		return noSecret(v, tenant, use.Secret)
	case secret.FileOnly && use.Key == "env":
		return fmt.Sprintf("the secret %s cannot be a variable, which takes up to %s of UTF-8 text with no NUL; give it as a file", use.Secret, api.MaxSecretVariable)
	}
	return ""
}

// withSecretChanges adds, to what differs between two specs, the workloads whose secrets have new values.
func withSecretChanges(changes []api.Change, old, next *state.Blueprint) []api.Change {
	users, before := next.Spec.SecretUsers(), old.Spec.SecretUsers()
	for _, secret := range slices.Sorted(maps.Keys(users)) {
		if old.Secrets[secret].SameValue(next.Secrets[secret]) {
			continue
		}
		for _, name := range users[secret] {
			if !slices.Contains(before[secret], name) {
				continue
			}
			at := slices.IndexFunc(changes, func(c api.Change) bool { return c.Workload == name })
			if at < 0 {
				at = slices.IndexFunc(append(slices.Clip(changes), api.Change{}), func(c api.Change) bool { return c.Workload == "" || c.Workload > name })
				changes = slices.Insert(changes, at, api.Change{Action: api.ActionUpdate, Workload: name})
			}
			change, detail := &changes[at], "secret "+secret+": changed"
			switch workload, _ := next.Spec.Workload(name); {
			case !slices.ContainsFunc(workload.SecretUses(), func(use api.SecretUse) bool { return use.Secret == secret }): // only a route has it
			case workload.Batch != nil:
				detail += ", for what it starts from now on"
			case change.Action != api.ActionUpdate:
			case workload.KeepsDisks():
				change.Action = api.ActionReboot
			default:
				change.Action = api.ActionReplace
			}
			change.Details = append(change.Details, detail)
		}
	}
	return changes
}
