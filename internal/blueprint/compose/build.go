package compose

import (
	"cmp"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/buildah"
)

func (c *converter) build(w *workload) {
	b, p := w.rest.Build, w.place.at("build")
	if b == nil {
		return
	}
	context := take(&b.Context)
	w.Build = &api.Dockerfile{
		Context: c.local(context), File: take(&b.Dockerfile), Text: take(&b.DockerfileInline), Target: take(&b.Target),
		Args: take(&b.Args).ToMapping(), NoCache: take(&b.NoCache),
	}
	if strings.Contains(context, "://") || strings.HasPrefix(context, "git@") {
		c.fail(p.at("context"), "a build's context is a directory; clone %s, and name that", context)
	} else if _, err := buildah.ReadDockerfile(*w.Build); err != nil {
		c.lack(p, "%v", err)
	}
	if len(b.Platforms) == 1 {
		w.Build.Platform = take(&b.Platforms)[0]
	}
	for _, use := range take(&b.Secrets) {
		if source, own := c.secretSource(use.Source); own {
			put(&w.Build.Secrets, cmp.Or(strings.TrimPrefix(take(&use.Target), "/run/secrets/"), take(&use.Source)), source)
			reportRest(c.reader, p.at("secrets"), use)
		} else {
			c.fail(p.at("secrets"), "the cluster never hands out the external secret %s; give it a file or a variable", use.Source)
		}
	}
	takeIf(&b.Network, "host", "default")
	takeIf(&w.rest.PullPolicy, "build")
}
