package api

import (
	"fmt"
	"strings"
	"testing"
)

func TestMountsAreChecked(t *testing.T) {
	with := func(target string, mount Mount) Service {
		return Service{Template: Template{Image: "a", Volumes: map[string]Mount{target: mount}, Files: map[string]File{"/f": {}}}}
	}
	everywhere := with("/d", Mount{Volume: "my_data.1"})
	everywhere.Count = new(PerNode)
	for want, service := range map[string]Service{
		"[]":                       with("/d", Mount{Volume: "my_data.1", Subpath: "a/b/"}),
		`did you mean "my_data.1"`: with("/d", Mount{Volume: "mydata.1"}),
		"write {host: /srv/data}":  with("/d", Mount{Volume: "./data"}),
		"exactly one of":           with("/d", Mount{}),
		"not an absolute path":     with("/d", Mount{Host: "data"}),
		"not inside the volume":    with("/d", Mount{Volume: "my_data.1", Subpath: "a/../.."}),
		`"subpath" goes with`:      with("/d", Mount{Host: "/a", Subpath: "b"}),
		"not a place to mount at":  with("d/", Mount{Host: "/a"}),
		"/f is one of the files":   with("/f/d", Mount{Host: "/a"}),
		"one user at a time":       with("/d", Mount{Volume: "own"}),
		"this service is on all":   everywhere,
	} {
		b := Blueprint{
			Name: "shop", Volumes: map[string]VolumeSpec{"my_data.1": {}, "own": {PerIndex: true}},
			Services: map[string]Service{"a": with("/d", Mount{Volume: "own"}), "b": service},
		}
		if got := fmt.Sprint(b.WithDefaults().Validate()); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
