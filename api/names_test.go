package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestCheckLabel(t *testing.T) {
	checkParser(t, func(name string) (string, error) { return "ok", api.CheckLabel(name) }, map[string]string{
		"a": "ok", "0": "ok", "my--db-2": "ok", strings.Repeat("a", 63): "ok",
		strings.Repeat("a", 64): "!at most 63", "": "!required", "My_DB": `!try "my-db"`, "-a": `!try "a"`, "a\n": `!try "a"`, "é": "!not a DNS label",
	})
}

func TestImageNames(t *testing.T) {
	url, hex := "https://Example.com:8443/@v/Disk.qcow2?A=b", strings.Repeat("aB", 32)
	digest := "@sha256:" + strings.Repeat("a", 64)
	checkParser(t, func(name string) (string, error) { return api.CanonicalImageName(name), api.CheckImageName(name) }, map[string]string{
		"nginx": "nginx:latest", "nginx:1.27-RC_1": "nginx:1.27-RC_1", "nginx" + digest: "nginx" + digest,
		"docker.io/library/nginx": "nginx:latest", "index.docker.io/team/app:7": "team/app:7", "library/a/b": "library/a/b:latest",
		"localhost:5000/app": "localhost:5000/app:latest", "example.com/library/app:7": "example.com/library/app:7",
		"": "!image name", "Nginx": "!image name", "nginx:": "!image name", "a b": "!image name", "a/../b": "!image name",
		"../app": "!image name", "./app": "!image name", "nginx@sha256:abc": "!image name",
		url: url, url + "#sha256=" + hex: url + "#sha256=" + hex, url + "#sha512=" + hex + hex: url + "#sha512=" + hex + hex,
		url + "#sha512=" + hex: "!malformed checksum", url + "#": "!malformed checksum", url + " b": "!malformed", "https:///a": "!malformed",
		"https://me:secret@example.com/a": "!a user or a password", "ftp://example.com/a": "!must begin with", "file:///a": "!must begin with",
	})
}

func TestVersionedNames(t *testing.T) {
	checkParser(t, func(text string) (string, error) {
		words := strings.Fields(text)
		return "ok", api.CheckVersionedName(words[0], words[1:])
	}, map[string]string{
		"db": "ok", "localhost:5000/db stable v1.2": "ok", "db:1": "!without a tag", "Db": "!image name", "db a:b": "!not a tag", "db v2": "!taken for a version",
	})
}

func TestSplitInstanceName(t *testing.T) {
	for name, want := range map[string]string{
		api.InstanceName("my-web", 12): "my-web 12", "web-0": "web 0", "web": "", "web-": "", "-0": "", "web-01": "", "web-+1": "",
	} {
		got := ""
		if workload, index, ok := api.SplitInstanceName(name); ok {
			got = fmt.Sprint(workload, " ", index)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestSuggest(t *testing.T) {
	for _, c := range []struct{ word, known, want string }{
		{"imag", "count image", `did you mean "image"?`},
		{"IMAGE", "count image", `did you mean "image"?`},
		{"prot", "from port", `did you mean "port"?`},
		{"volume", "count image", "choose from count, image"},
		{"a", "b c", "choose from b, c"},
		{"a", "", "there are none"},
		{"a", strings.Repeat("b ", 65), "choose from " + strings.Repeat("b, ", 64) + "…"},
	} {
		if got := api.Suggest(c.word, strings.Fields(c.known)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.word, got, c.want)
		}
	}
}
