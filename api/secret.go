package api

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Limits on secrets.
const (
	MaxSecretSize = 512 * KiB
	// MaxSecretVariable leaves room for a name within what Linux takes.
	MaxSecretVariable = 120 * KiB
	maxSecretName     = 128
)

// OperationSecret rolls a blueprint's users of a secret that has been set.
const OperationSecret OperationKind = "secret"

// A SecretSource says where the client finds the value of a blueprint's own secret.
type SecretSource struct {
	Path  string `json:"path,omitempty" doc:"A file on the client."`
	Env   string `json:"env,omitempty" doc:"A variable of the client."`
	Value []byte `json:"value,omitzero" doc:"What the client has found. It is never answered. Left out, the last one stays."`
}

// A Secret is all that is ever shown of one.
type Secret struct {
	Name      string    `json:"name"`
	Tenant    string    `json:"tenant"`
	Blueprint string    `json:"blueprint,omitempty" doc:"Present for a blueprint's own."`
	Updated   time.Time `json:"updated"`
	UsedBy    []string  `json:"used_by" doc:"Workloads, such as shop/web."`
}

// A SecretRequest gives a secret its value.
type SecretRequest struct {
	Value []byte `json:"value"`
}

// A SecretChange is what storing a value has done.
type SecretChange struct {
	Secret
	Changed    bool        `json:"changed" doc:"False if it had this value already."`
	Operations []Operation `json:"operations" doc:"One for each blueprint that is being rolled."`
	Warnings   []string    `json:"warnings,omitempty" doc:"The routes whose certificates cannot serve with this value."`
}

var secretPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// CheckSecretName returns an error unless a secret can have the name.
func CheckSecretName(name string) error {
	if len(name) > maxSecretName || !secretPattern.MatchString(name) {
		return fmt.Errorf("%.80q is not the name of a secret; use up to %d letters, digits, hyphens, underscores and dots, like db-password", name, maxSecretName)
	}
	return nil
}

// CheckSecretValue returns an error unless a secret can have the value.
func CheckSecretValue(value []byte) error {
	if Size(len(value)) > MaxSecretSize {
		return fmt.Errorf("the value is over a secret's limit of %s", MaxSecretSize)
	}
	return nil
}

// FitsVariable reports whether a secret's value can be that of a variable.
func FitsVariable(value []byte) bool {
	return Size(len(value)) <= MaxSecretVariable && utf8.Valid(value) && bytes.IndexByte(value, 0) < 0
}

// A SecretUse is a place at which a template names a secret: under the Key env or files, at a variable or a path.
type SecretUse struct{ Secret, Key, At string }

// SecretUses returns the places at which the template names secrets, in a fixed order.
func (t Template) SecretUses() (uses []SecretUse) {
	for _, name := range slices.Sorted(maps.Keys(t.SecretEnv)) {
		uses = append(uses, SecretUse{t.SecretEnv[name], "env", name})
	}
	for _, path := range slices.Sorted(maps.Keys(t.Files)) {
		if secret := t.Files[path].Secret; secret != "" {
			uses = append(uses, SecretUse{secret, "files", path})
		}
	}
	return uses
}

// UsesSecrets reports whether the template names any.
func (t Template) UsesSecrets() bool { return len(t.SecretUses()) > 0 }

// SecretUsers returns, for each secret that the blueprint uses, the names of those workloads in order.
func (b Blueprint) SecretUsers() map[string][]string {
	users, workloads := map[string][]string{}, b.Workloads()
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		for _, use := range workloads[name].SecretUses() {
			if known := users[use.Secret]; len(known) == 0 || known[len(known)-1] != name {
				users[use.Secret] = append(known, name)
			}
		}
		for _, secret := range workloads[name].RouteSecrets() {
			if !slices.Contains(users[secret], name) {
				users[secret] = append(users[secret], name)
			}
		}
	}
	return users
}

func (b Blueprint) validateSecrets(f field) {
	for _, name := range slices.Sorted(maps.Keys(b.Secrets)) {
		source, place := b.Secrets[name], f.at("secrets", name)
		place.name().check(CheckSecretName(name))
		place.check(CheckSecretValue(source.Value))
		if source.Path != "" && source.Env != "" {
			place.fail(`a secret has one source; keep "path" or "env"`)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.Images)) {
		if b.Images[name].Script.Secret != "" {
			f.at("images", name, "script").fail(`a script cannot be a secret; give it one under "files"`)
		}
	}
}

func (t Template) validateSecretUses(f field) {
	uses := t.SecretUses()
	for _, use := range uses {
		place := f.at(use.Key, use.At)
		place.given(place.at("secret")).check(CheckSecretName(use.Secret))
		switch _, plain := t.Env[use.At]; {
		case use.Key == "files" && len(t.Files[use.At].Content()) > 0:
			place.fail(`a file has one source; keep "secret" or its content`)
		case use.Key == "files":
		case use.At == "" || Size(len(use.At)) > KiB || strings.ContainsAny(use.At, "=\x00"):
			place.name().fail("%.80q is not a variable name; write NAME: {secret: name}", use.At)
		case plain:
			place.fail("%s has both a value and a secret; remove one", use.At)
		}
	}
	if t.UserData != nil && t.UserData.Secret != "" {
		f.at("user_data").fail(`it cannot be a secret, because cloud-init copies it to the VM's disk; have it read one of "files" under /run`)
	}
	if len(uses) > 0 && !t.HasAgent() {
		f.at("agent").fail(`a VM gets its secrets from its agent; remove "agent", or the secrets`)
	}
}

// SecretOnDisk returns the path of a secret file that a VM which boots from a disk would write to that, or "".
func (t Template) SecretOnDisk() string {
	for _, use := range t.SecretUses() {
		if use.Key == "files" && !strings.HasPrefix(use.At, "/run/") && !strings.HasPrefix(use.At, "/dev/shm/") {
			return use.At
		}
	}
	return ""
}
