package api

import (
	"fmt"
	"strings"
	"testing"
)

func TestDockerfiles(t *testing.T) {
	app := &Dockerfile{Context: "/app", File: "Dockerfile"}
	spec := Blueprint{Name: "shop", Services: map[string]Service{"web": {Build: app}}, Jobs: map[string]Job{"migrate": {Build: app, Template: Template{Image: "shop-web:latest"}}}}.WithDefaults()
	if builds, faults := spec.Dockerfiles(), spec.Validate(); len(builds) != 1 || builds["shop-web:latest"].Context != "/app" || len(faults) > 0 {
		t.Errorf("one build under two spellings gives %v and %v", builds, faults)
	}
	for want, other := range map[string]Service{
		`"migrate" builds shop-web in another way`: {Template: Template{Image: "shop-web"}, Build: &Dockerfile{Context: "/other"}},
		"a build needs a directory":                {Build: &Dockerfile{}},
		"a build has one Dockerfile":               {Build: &Dockerfile{Context: "/app", File: "a", Text: "b"}},
		"a secret has one source":                  {Build: &Dockerfile{Context: "/app", Secrets: map[string]SecretSource{"token": {}}}},
		"under a URL or a digest":                  {Template: Template{Image: "https://example.com/a.tar"}, Build: app},
		`remove "build" or "kind"`:                 {Template: Template{Kind: KindProcess, Command: []string{"true"}}, Build: app},
	} {
		spec.Services["other"] = other
		if got := fmt.Sprint(spec.WithDefaults().Validate()); !strings.Contains(got, want) {
			t.Errorf("%q is not in %s", want, got)
		}
	}
}
