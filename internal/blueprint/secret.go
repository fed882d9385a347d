package blueprint

import (
	"github.com/hostler/hostler/api"
)

func (v *value) secretSource() (s api.SecretSource) {
	v.object("a source, like {path: ./password.txt} or {env: DB_PASSWORD}", keys{
		"path": func(v *value) { s.Path = v.localPath() },
		"env":  func(v *value) { s.Env = v.text() },
	})
	return s
}
