package api_test

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
)

func decode[T api.Blueprint | api.Network | api.RunRequest](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestDefaults(t *testing.T) {
	got := decode[api.Blueprint](t, `{"allow": [{"ports": ["80/TCP"]}], "services": {"web": {
		"stop_signal": "2", "files": {"/a": {}, "/b": {"mode": "755"}}, "health": {"http": "/", "exec": []},
		"publish": [{"port": 80, "address": "0.0.0.0", "from": []}], "env": {}, "command": [], "after": [], "entrypoint": []}}}`).WithDefaults()
	want := decode[api.Blueprint](t, `{"allow": [{"ports": ["80"]}], "services": {"web": {
		"kind": "container", "count": 1, "cpu": 0.1, "restart": "always", "stop_grace": "10s", "log_size": "10Mi",
		"stop_signal": "SIGINT", "files": {"/a": {"mode": "0644"}, "/b": {"mode": "0755"}},
		"health": {"http": "/", "port": 80, "interval": "5s", "timeout": "2s", "retries": 3, "start_period": "1m"},
		"publish": [{"port": 80, "to": 80, "protocol": "tcp"}], "entrypoint": []}}}`)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDefaultsKeepAnExplicitZero(t *testing.T) {
	web := decode[api.Blueprint](t, `{"services": {"web": {"count": 0, "stop_grace": "0s"}}}`).WithDefaults().Services["web"]
	if web.Replicas() != 0 || *web.StopGrace != 0 || web.Memory != 0 || web.ReservedMemory() != 64*api.MiB {
		t.Errorf("got %+v", web)
	}
}

func TestDefaultsAreIdempotentAndChangeNoInput(t *testing.T) {
	word := rapid.SampledFrom([]string{"", "80/TCP", "755", "term", "0.0.0.0", "nonsense"})
	rapid.Check(t, func(t *rapid.T) {
		service := rapid.Make[api.Service]().Draw(t, "service")
		service.StopSignal = word.Draw(t, "signal")
		service.Files = map[string]api.File{"/a": {Mode: word.Draw(t, "mode")}}
		service.Publish = append(service.Publish, api.Publish{Address: word.Draw(t, "address")})
		b := api.Blueprint{Services: map[string]api.Service{"web": service}, Allow: []api.Rule{{Ports: rapid.SliceOf(word).Draw(t, "ports")}}}
		before, _ := json.Marshal(b)
		once := b.WithDefaults()
		after, _ := json.Marshal(b)
		if diff := cmp.Diff(once, once.WithDefaults()) + cmp.Diff(string(before), string(after)); diff != "" {
			t.Fatal(diff)
		}
	})
}
