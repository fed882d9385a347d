package cli

import (
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestARemovalSaysWhichNamesRemain(t *testing.T) {
	var images []api.Image
	for entry := range strings.FieldsSeq("copy:1=b db:5000/other:1=c db:latest=b db:v1=a db:v2=b web:1=d web:2=e web:3=f web:4=g web:5=h web:6=i web:latest=j") {
		name, digest, _ := strings.Cut(entry, "=")
		images = append(images, api.Image{Name: name, Digest: digest})
	}
	for removed, want := range map[string]string{
		"db":                    "db:latest is removed, but not copy:1, db:v1, db:v2",
		"db:latest":             "db:latest is removed, but not copy:1, db:v2",
		"db:v1":                 "",
		"db db:v1 db:v2 copy:1": "",
		"web":                   "web:latest is removed, but not web:1, web:2, web:3, web:4, web:5, and 1 more that `hostler image ls` lists",
	} {
		if got := strings.Join(remainsOf(strings.Fields(removed), images), "\n"); got != want {
			t.Errorf("after removing %s: %q, want %q", removed, got, want)
		}
	}
}
