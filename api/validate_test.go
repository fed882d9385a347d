package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
)

// These tests say where faults are found. The blueprint package's golden files hold their wording.

func locations(faults []api.FieldError) string {
	var all []string
	for _, fault := range faults {
		all = append(all, fault.Location())
	}
	return strings.Join(all, " ")
}

func TestValidateService(t *testing.T) {
	long := strings.Repeat("a", 128*1024)
	for _, c := range []struct{ keys, want string }{
		{`"count": 0, "cpu": 0.001, "memory": "6Mi", "log_size": "64Ki", "user": "a:0", "workdir": "/"`, ""},
		{`"count": 100000, "cpu": 4096, "command": ["` + long[1:] + `"]`, ""},
		{`"count": 100001, "cpu": 0.0001, "memory": "5Mi", "log_size": "63Ki"`, "web.cpu web.memory web.log_size web.count"},
		{`"image": ""`, "web"},
		{`"kind": "vm"`, ""},
		{`"kind": "pod"`, "web.kind"},
		{`"kind": "vm", "ssh_keys": ["ssh-rsa"], "user_data": {"text": "\ufeff#cloud-config"}`, "web.user_data web.ssh_keys.0"},
		{`"kind": "vm", "console": {"long": "` + long[:1025] + `"}`, "web.console.long"},
		{`"kind": "process"`, "web.image"},
		{`"kind": "process", "image": ""`, "web"},
		{`"kind": "process", "image": "", "entrypoint": ["ls"]`, ""},
		{`"entrypoint": ["\u0000"], "command": ["a", "` + long + `"]`, "web.entrypoint.0 web.command.1"},
		{`"env": {"A\u0000": "", "B": "` + long[2:] + `"}`, "web.env.A\x00 web.env.B"},
		{`"files": {"/": {}, "/a/../b": {}, "/c/": {}}`, "web.files./ web.files./a/../b web.files./c/"},
		{`"files": {"/a": {"text": "a", "base64": "YQ=="}, "/a/b/c": {}, "/ab": {}}`, "web.files./a web.files./a/b/c"},
		{`"files": {"/` + long[:4095] + `": {}}`, "web.files./" + long[:4095]},
		{`"user": ":0", "workdir": "a", "restart": "often", "stop_signal": "0"`, "web.user web.workdir web.restart web.stop_signal"},
		{`"health": {}`, "web.health"},
		{`"health": {"tcp": 80, "exec": ["true"]}`, "web.health"},
		{`"health": {"tcp": 65536, "port": 80}`, "web.health.tcp web.health.port"},
		{`"health": {"http": "http://a/", "port": -1}`, "web.health.http web.health.port"},
		{`"publish": [{}, {}, {"port": 65536}]`, "web.publish.0 web.publish.1 web.publish.2.port"},
		{`"publish": [{"port": 1, "protocol": "all", "from": ["a"], "address": "::1"}]`, "web.publish.0.protocol web.publish.0.from.0 web.publish.0.address"},
		{`"publish": [{"port": 1}, {"port": 1, "protocol": "udp"}, {"port": 1, "to": 2}]`, "web.publish.2"},
		{`"networks": ["a", "default"], "floating": "b", "exclusive": true, "reschedule_after": "10s"`, ""},
		{`"networks": ["a", "B", "a"], "floating": "B"`, "web.networks.1 web.networks.2 web.floating"},
		{`"networks": ["a", "b", "c", "d", "e", "f", "g", "h", "i"], "floating": "default"`, "web.networks web.floating"},
		{`"reschedule_after": "1s"`, ""},
		{`"reschedule_after": "999ms"`, "web.reschedule_after"},
		{`"reschedule_after": "87601h"`, "web.reschedule_after"},
		{`"reschedule_after": "9s", "exclusive": true`, "web.reschedule_after"},
		{`"after": ["db", "web"]`, "web.after.0 web.after.1"},
	} {
		faults := decode[api.Blueprint](t, `{"name": "shop", "services": {"web": {"image": "x", `+c.keys+`}}}`).WithDefaults().Validate()
		if got := strings.ReplaceAll(locations(faults), "services.", ""); got != c.want {
			t.Errorf("%.100s: got faults at %.100q, want %.100q", c.keys, got, c.want)
		}
	}
}

func TestValidateOrder(t *testing.T) {
	for graph, want := range map[string]string{
		"a:b,c b:d c:d d:": "", "a:b b:a": "services.b.after.0", "a:b b:c c:b": "services.c.after.0",
		"a:b b:a c:a,d d:c": "services.b.after.0 services.d.after.0",
	} {
		b := api.Blueprint{Name: "shop", Services: map[string]api.Service{}}
		for entry := range strings.FieldsSeq(graph) {
			names := strings.FieldsFunc(entry, func(r rune) bool { return r == ':' || r == ',' })
			b.Services[names[0]] = api.Service{Template: api.Template{Image: "x"}, After: names[1:]}
		}
		if got := locations(b.WithDefaults().Validate()); got != want {
			t.Errorf("%s: got faults at %q, want %q", graph, got, want)
		}
	}
}

func TestValidateRule(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"web", "shop/web other/db outside 10.0.0.0/8", ""},
		{"other/db outside", "web", ""},
		{"db", "web shop/db", "allow.0.from.0 allow.0.to.1"},
		{"web outside", "other/db", "allow.0"},
		{"", "web", "allow.0"},
		{"web", "example.com *.example.com db.shop eng:shop/db", ""},
		{"eng:bank/api", "web", ""},
		{"example.com", "web web.shop", "allow.0.from.0 allow.0.to.1"},
		{"outside", "eng:shop/web", "allow.0"},
		{"other/db", "example.com", "allow.0"},
		{strings.Repeat("web ", 100), strings.Repeat("eng:bank/db ", 100), ""},
		{strings.Repeat("web ", 100), strings.Repeat("eng:bank/db ", 101), "allow"},
		{strings.Repeat("eng:bank/db ", 101), strings.Repeat("web ", 100), "allow"},
	} {
		b := decode[api.Blueprint](t, `{"name": "shop", "services": {"web": {"image": "x"}}}`)
		b.Allow = []api.Rule{{From: strings.Fields(c.from), To: strings.Fields(c.to), Ports: []string{"all"}}}
		if got := locations(b.WithDefaults().Validate()); got != c.want {
			t.Errorf("%s to %s: got faults at %q, want %q", c.from, c.to, got, c.want)
		}
	}
}

func TestValidateNetwork(t *testing.T) {
	for keys, want := range map[string]string{
		`"range": "10.0.0.0/8"`: "", `"range": "10.0.0.0/28"`: "", `"range": "10.0.0.0/7"`: "range", `"range": "10.0.0.0/29"`: "range",
		`"range": "127.1.0.0/16"`: "range", `"range": "169.0.0.0/8"`: "range", `"range": "240.0.0.0/8"`: "range",
		`"range": "192.0.2.7", "floating": true`: "", `"range": "10.0.0.0/19", "floating": true`: "range",
		`"range": "10.0.0.0/24", "name": "default"`: "name",
	} {
		if got := locations(decode[api.Network](t, `{"name": "back", `+keys+`}`).Validate()); got != want {
			t.Errorf("%s: got faults at %q, want %q", keys, got, want)
		}
	}
}

func TestValidateLimits(t *testing.T) {
	for _, c := range []struct {
		services int
		fileSize api.Size
		want     string
	}{{api.MaxServices, 0, ""}, {api.MaxServices + 1, 0, "services"}, {3, api.MiB, ""}, {4, api.MiB, "services"}} {
		b := api.Blueprint{Name: "shop", Services: map[string]api.Service{}}
		for i := range c.services {
			files := map[string]api.File{"/a": {Base64: make([]byte, c.fileSize)}}
			b.Services[fmt.Sprint("s", i)] = api.Service{Template: api.Template{Image: "x", Files: files}}
		}
		if got := locations(b.WithDefaults().Validate()); got != c.want {
			t.Errorf("%d services with %s each: got faults at %q, want %q", c.services, c.fileSize, got, c.want)
		}
	}
}

func TestInvalidRunRequestAsAProblem(t *testing.T) {
	run := decode[api.RunRequest](t, `{"allow": [{"to": ["shop/db", "outside"], "ports": ["80", "90-80"]}]}`)
	run = run.WithDefaults()
	const want = `the request is not valid
  a container needs an image; add "image", or use "kind: process" to run a program of the host
  allow.0.ports.1: the range "90-80" runs backwards; write 80-90`
	if problem := api.Invalid("the request", run.Validate()); problem.Error() != want || problem.GetStatus() != 422 {
		t.Errorf("got %d: %v", problem.Status, problem)
	}
}
