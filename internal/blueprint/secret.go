package blueprint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/hostler/hostler/api"
)

func (v *value) secretSource() (s api.SecretSource) {
	const want = "a source, like {path: ./password.txt} or {env: DB_PASSWORD}"
	v.object(want, keys{
		"path": func(v *value) {
			if s.Path = v.localPath(); s.Path == "" {
				return
			}
			if _, err := os.Stat(s.Path); errors.Is(err, fs.ErrNotExist) {
				v.fail("the secret's file %s does not exist; paths are relative to the blueprint's directory", s.Path)
			}
		},
		"env": func(v *value) { s.Env = v.text() },
	})
	if s.Path == "" && s.Env == "" && !v.lost([]string{"path"}) && !v.lost([]string{"env"}) {
		v.failOn(v.key, "the secret has no value; give %s, or leave it out to use the tenant's", want)
	}
	return s
}

// secretName refuses an empty one, which would pass for an empty file.
func (v *value) secretName() string {
	name := v.text()
	if name == "" && !v.unread {
		v.fail("%v", api.CheckSecretName(name))
	}
	return name
}

// WithSecretValues returns the blueprint with the values of the secrets that it declares and uses, as plan and apply send it. It must not be printed.
func WithSecretValues(b api.Blueprint) (_ api.Blueprint, faults []api.FieldError) {
	users := b.SecretUsers()
	b.Secrets = maps.Clone(b.Secrets)
	for _, name := range slices.Sorted(maps.Keys(b.Secrets)) {
		if users[name] == nil {
			continue
		}
		source := b.Secrets[name]
		value, err := valueOf(source)
		if err = cmp.Or(err, api.CheckSecretValue(value)); err != nil {
			faults = append(faults, api.FieldError{Path: []string{"secrets", name}, Message: err.Error()})
		}
		source.Value = value
		b.Secrets[name] = source
	}
	return b, faults
}

func valueOf(source api.SecretSource) ([]byte, error) {
	switch {
	case source.Env != "":
		value, set := os.LookupEnv(source.Env)
		if !set {
			return nil, fmt.Errorf("the variable %s is not set; export it with the secret's value", source.Env)
		}
		return append([]byte{}, value...), nil
	case source.Path != "":
		value, err := ReadRegular(source.Path, int(api.MaxSecretSize)+1)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", source.Path, err)
		}
		return value, nil
	}
	return source.Value, nil
}
