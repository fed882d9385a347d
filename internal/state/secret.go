package state

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/hostler/hostler/internal/store"
)

// Secrets holds the tenants' secrets. A blueprint's own are in its record.
var Secrets = store.NewTable[Secret](Schema, "secrets")

// A Secret is one value under a name. Blueprints and templates have copies, so an earlier value lasts just as long as an instance that was made with it.
type Secret struct {
	Tenant string `json:"tenant"`
	// Blueprint is set for a blueprint's own.
	Blueprint string `json:"blueprint,omitempty"`
	Name      string `json:"name"`
	Sealed    []byte `json:"sealed"`
	// Version stands for the value. Unlike Sealed it outlasts a rotation of the key, and being random it lets no key's holder test a guess.
	Version string `json:"version,omitempty"`
	// FileOnly says that no variable could hold the value.
	FileOnly bool      `json:"file_only,omitempty"`
	Updated  time.Time `json:"updated,omitzero"`
}

// Key implements store.Row. It is also the name to which the value is sealed.
func (s Secret) Key() string {
	if s.Blueprint != "" {
		return s.Tenant + ":" + s.Blueprint + "/" + s.Name
	}
	return s.Tenant + ":" + s.Name
}

// SameValue reports whether two copies of a secret have one value.
func (s Secret) SameValue(other Secret) bool {
	return s.Version != "" && s.Version == other.Version || bytes.Equal(s.Sealed, other.Sealed)
}

func keysOf(secrets map[string]Secret) (keys []string) {
	for _, secret := range secrets {
		keys = append(keys, secret.Key())
	}
	return keys
}

var (
	blueprintsBySecret = Blueprints.IndexEach(func(b *Blueprint) []string { return keysOf(b.Secrets) })
	templatesBySecret  = Templates.IndexEach(func(t *Template) []string { return keysOf(t.Secrets) })
)

// CopiesOf returns one copy of each version of a secret that is in use, the present one first.
func CopiesOf(v *store.View, key string) (copies []Secret) {
	if stored := Secrets.Get(v, key); stored != nil {
		copies = append(copies, *stored)
	}
	collect := func(secrets map[string]Secret) {
		for _, secret := range secrets {
			if secret.Key() == key && !slices.ContainsFunc(copies, secret.SameValue) {
				copies = append(copies, secret)
			}
		}
	}
	for _, blueprint := range blueprintsBySecret.Find(v, key) {
		collect(blueprint.Secrets)
	}
	for _, template := range templatesBySecret.Find(v, key) {
		collect(template.Secrets)
	}
	return copies
}

// WithSecrets returns the template with the values that it uses, whose versions are part of its hash.
func (t Template) WithSecrets(secrets map[string]Secret) Template {
	used, versions := map[string]Secret{}, map[string]string{}
	for _, use := range t.Spec.SecretUses() {
		if secret, found := secrets[use.Secret]; found {
			secret.Updated = time.Time{}
			used[use.Secret], versions[secret.Key()] = secret, secret.Version
		}
	}
	if len(used) == 0 {
		return t
	}
	t.Secrets, t.SecretStamp, t.Hash = nil, Hash(versions), ""
	t.Hash, t.Secrets = Hash(t), used
	return t
}

// SameButForSecrets reports whether two templates differ at most in the values of their secrets, and in being confined.
func (t Template) SameButForSecrets(other Template) bool {
	if t.Hash == other.Hash {
		return true
	}
	mayBe := other.Secrets != nil || t.Confined != other.Confined
	t.Secrets, t.SecretStamp, t.Confined, t.Hash = other.Secrets, other.SecretStamp, other.Confined, other.Hash
	return mayBe && Hash(t) == Hash(other)
}

// WithSecrets returns the blueprint with other values, and with the hashes of its templates to match.
func (b Blueprint) WithSecrets(secrets map[string]Secret) Blueprint {
	if len(secrets) == 0 {
		return b
	}
	b.Secrets, b.Templates = secrets, maps.Clone(b.Templates)
	for name, workload := range b.Spec.Workloads() {
		if workload.UsesSecrets() {
			b.Templates[name] = b.Template(name).Hash
		}
	}
	return b
}
