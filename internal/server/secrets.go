package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type (
	secretRequest struct {
		Changing
		Name   string `path:"name"`
		Create bool   `query:"create" doc:"Answer 409 if the secret has another value."`
		Body   api.SecretRequest
	}
	removeSecretRequest struct {
		Scope
		Name string `path:"name"`
	}
)

func (l *Leader) addSecretRoutes() {
	answer(l, route("GET /v1/secrets", "list-secrets", "List the secrets, without their values"), l.listSecrets)
	answer(l, route("PUT /v1/secrets/{name}", "set-secret", "Give a secret a value, and roll the workloads that use it"), l.setSecret)
	perform(l, route("DELETE /v1/secrets/{name}", "remove-secret", "Remove a secret that nothing uses"),
		func(ctx context.Context, in *removeSecretRequest) error {
			return l.Control.RemoveSecret(ctx, in.Tenant, in.Name)
		})
}

func (l *Leader) listSecrets(ctx context.Context, in *listRequest) (api.Page[api.Secret], error) {
	return read(l, func(v *store.View) (api.Page[api.Secret], error) {
		secrets := state.Secrets.All(v)
		for _, blueprint := range state.Blueprints.All(v) {
			for _, secret := range blueprint.Secrets {
				if secret.Blueprint != "" {
					secrets = append(secrets, &secret)
				}
			}
		}
		secrets = covered(ctx, Coverage{Scope: in.Scope}, secrets, func(s *state.Secret) string { return s.Tenant })
		slices.SortFunc(secrets, func(a, b *state.Secret) int { return strings.Compare(a.Key(), b.Key()) })
		return page(in.Paging, secrets, (*state.Secret).Key, func(s *state.Secret) api.Secret { return control.DescribeSecret(v, s) })
	})
}

func (l *Leader) setSecret(ctx context.Context, in *secretRequest) (api.SecretChange, error) {
	if err := errors.Join(api.CheckSecretName(in.Name), api.CheckSecretValue(in.Body.Value)); err != nil {
		return api.SecretChange{}, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	secret, err := l.seal(state.Secret{Tenant: in.Tenant, Name: in.Name}, in.Body.Value)
	if err = cmp.Or(err, l.checkDisk()); err != nil {
		return api.SecretChange{}, err
	}
	var warnings []string
	if !in.Create { // which replaces nothing that a route has
		if warnings, err = l.checkRenewal(secret); err != nil {
			return api.SecretChange{}, err
		}
	}
	change, err := l.Control.SetSecret(ctx, in.request(ctx), secret, in.Create)
	change.Warnings = warnings
	return change, err
}

func (l *Leader) seal(secret state.Secret, value []byte) (_ state.Secret, err error) {
	secret.FileOnly, secret.Updated = !api.FitsVariable(value), time.Now().UTC().Truncate(time.Millisecond)
	if secret.Sealed, err = l.Sealer.Seal("the secret "+secret.Key(), value); err != nil {
		return secret, l.cannotSeal(err)
	}
	secret.Version = l.versionOf(secret.Key(), value)
	return secret, nil
}

// versionOf returns the version that a secret's value has while anything holds it, or else a new one.
func (l *Leader) versionOf(key string, value []byte) string {
	var copies []state.Secret
	l.Store.Read(func(v *store.View) { copies = state.CopiesOf(v, key) })
	for _, held := range copies {
		if opened, err := l.Sealer.Open("the secret "+key, held.Sealed); err == nil && subtle.ConstantTimeCompare(opened, value) == 1 {
			return held.Version
		}
	}
	return rand.Text()
}

// sealOwnSecrets takes the values out of a spec, which may then be stored and shown.
func (l *Leader) sealOwnSecrets(spec *api.Blueprint) (sealed map[string]state.Secret, err error) {
	sealed = map[string]state.Secret{}
	for name, source := range spec.Secrets {
		if source.Value == nil {
			continue
		}
		if sealed[name], err = l.seal(state.Secret{Tenant: spec.Tenant, Blueprint: spec.Name, Name: name}, source.Value); err != nil {
			return nil, err
		}
		source.Value = nil
		spec.Secrets[name] = source
	}
	// Instances that could not be given their secrets must not replace those that run.
	if l.Sealer.Key() == nil && len(spec.SecretUsers()) > 0 {
		return nil, l.cannotSeal(auth.ErrNoKey)
	}
	return sealed, nil
}

func (l *Leader) addNodeSecretRoutes(ctx context.Context, mux *http.ServeMux, node *nodeLink) {
	mux.HandleFunc("POST "+link.SecretsPath, link.Handler(ctx, func(w http.ResponseWriter, r *http.Request) error {
		hash, _ := io.ReadAll(io.LimitReader(r.Body, 128))
		values, err := l.secretsFor(node.peer.Name, string(hash))
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(values)
	}))
}

// secretsFor opens the secrets of a template for a node that runs it.
func (l *Leader) secretsFor(node, hash string) (map[string][]byte, error) {
	secrets, err := read(l, func(v *store.View) (map[string]state.Secret, error) {
		if !slices.ContainsFunc(state.InstancesByTemplate.Find(v, hash), func(i *state.Instance) bool {
			return i.HoldsRoom() && !i.Lost && (i.Node == node || i.Migration.To == node)
		}) {
			return nil, api.Problemf(http.StatusForbidden, "%s runs nothing that uses these secrets", node)
		}
		if state.Templates.Get(v, hash).Partial {
			return nil, api.Problemf(http.StatusServiceUnavailable, "it is of a later version than the restored state; apply its blueprint again")
		}
		return state.Templates.Get(v, hash).Secrets, nil
	})
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for name, secret := range secrets {
		if values[name], err = l.Sealer.Open("the secret "+secret.Key(), secret.Sealed); errors.Is(err, auth.ErrNoKey) {
			return nil, api.Problemf(http.StatusServiceUnavailable, "%v", err)
		} else if err != nil {
			return nil, api.Problemf(http.StatusConflict, "%v", err)
		}
		l.auditNode(node, api.AuditEntry{Action: "read-secret", Tenant: secret.Tenant, Object: strings.TrimPrefix(secret.Blueprint+"/"+secret.Name, "/")})
	}
	return values, nil
}
