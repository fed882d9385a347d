package blueprint

import (
	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

func (v *value) dockerfile() (d api.Dockerfile) {
	if v.node.Kind != yaml.MappingNode {
		d.Context = v.localPath()
		return d
	}
	v.object("a directory, or a build like {context: ./app, target: release}", keys{
		"context":    func(v *value) { d.Context = v.localPath() },
		"dockerfile": func(v *value) { d.File = v.text() },
		"text":       func(v *value) { d.Text = v.text() },
		"target":     func(v *value) { d.Target = v.text() },
		"args":       func(v *value) { d.Args = mapOf(v, "a mapping, like {NAME: value}", (*value).text) },
		"secrets":    func(v *value) { d.Secrets = mapOf(v, "a mapping from IDs to sources", (*value).secretSource) },
		"platform":   func(v *value) { d.Platform = v.text() },
		"no_cache":   func(v *value) { d.NoCache = v.boolean() },
	})
	return d
}
