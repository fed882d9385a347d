package compose

import (
	"cmp"
	"fmt"
	"os"
	"path"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

func (c *converter) secrets(w *workload) {
	for _, use := range take(&w.rest.Secrets) {
		key := use.Source
		name := c.project.Secrets[key].Name // an external one is the tenant's
		if source, own := c.secretSource(key); own {
			name, c.blueprint.Secrets[key] = key, source
		}
		c.placeFile(w, "secrets", "/run/secrets", types.FileReferenceConfig(use), api.File{Secret: name})
	}
}

// secretSource says where the client finds a secret, unless it is external.
func (c *converter) secretSource(key string) (source api.SecretSource, own bool) {
	secret, p := c.project.Secrets[key], place{"secrets", key}
	switch file, variable := take(&secret.File), take(&secret.Environment); {
	case bool(take(&secret.External)):
	case variable != "":
		source.Env = variable
		// compose-go has looked it up, also among the variables of an included project.
		if _, set := c.env[variable]; set || secret.Content != "" {
			c.variables[variable] = secret.Content
		} else {
			c.lack(p.at("environment"), "the variable %s is not set; set it in the environment or in .env", variable)
		}
	default:
		source.Path = c.local(file)
		if info, err := os.Stat(source.Path); err != nil {
			c.lack(p.at("file"), "cannot read the secret's file %s: %v; create it", source.Path, cause(err))
		} else if info.IsDir() {
			c.lack(p.at("file"), "%s is a directory; name a file", source.Path)
		}
	}
	secret.Name, secret.Content = "", ""
	reportRest(c.reader, p, secret)
	return source, source.Path != "" || source.Env != ""
}

func (c *converter) configs(w *workload) {
	for _, use := range take(&w.rest.Configs) {
		config, p := c.project.Configs[use.Source], place{"configs", use.Source}
		content := []byte(take(&config.Content))
		switch file, variable := take(&config.File), take(&config.Environment); {
		case bool(take(&config.External)):
			c.fail(p, "the cluster keeps no configs; give it a file or its content")
		case variable != "":
			if _, set := c.env[variable]; !set && len(content) == 0 {
				c.fail(p.at("environment"), "the variable %s is not set; set it in the environment or in .env", variable)
			}
		case file != "":
			var err error
			if content, err = readAtMost(c.local(file), c.room); err != nil {
				c.fail(p.at("file"), "cannot read %s: %v", c.local(file), cause(err))
			}
		}
		c.room -= int64(len(content))
		take(&config.Name)
		reportRest(c.reader, p, config)
		c.placeFile(w, "configs", "/", types.FileReferenceConfig(use), blueprint.FileOf(content))
	}
}

// placeFile puts a secret or a config where a service wants it. A target that is not absolute is inside dir.
func (c *converter) placeFile(w *workload, key, dir string, use types.FileReferenceConfig, file api.File) {
	target := cmp.Or(take(&use.Target), take(&use.Source))
	if !path.IsAbs(target) {
		target = path.Join(dir, target)
	}
	file.Mode = fmt.Sprintf("%04o", int64(*cmp.Or(take(&use.Mode), new(types.FileMode(0o444)))))
	put(&w.Files, path.Clean(target), file)
	reportRest(c.reader, w.place.at(key), use)
}
