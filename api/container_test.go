package api_test

import (
	"testing"

	"github.com/hostler/hostler/api"

	"github.com/google/go-cmp/cmp"
)

func TestConfinementHasOneSpelling(t *testing.T) {
	given := api.Confinement{
		Hosts: map[string]string{"six": "[2001:DB8::1]", "node": api.HostGateway}, DNSSearch: []string{"Corp.Example.", "."},
		Capabilities: api.Capabilities{Add: []string{"sys_time", "CAP_NET_ADMIN", "Net_Admin"}, Drop: []string{"KILL", "all"}},
		Tmpfs:        map[string]api.Tmpfs{"/a": {Mode: "01777"}, "/b": {Mode: "755"}}, Sysctls: map[string]string{},
		HostDevices: map[string]string{"/a": "/dev/a:mwr", "/b": "/dev/b:wr", "/c": "/dev/disk/by-path/pci-0000:00"},
	}
	want := api.Confinement{
		Hosts: map[string]string{"six": "2001:db8::1", "node": api.HostGateway}, DNSSearch: []string{"corp.example", "."},
		Capabilities: api.Capabilities{Add: []string{"NET_ADMIN", "SYS_TIME"}, Drop: []string{api.AllCapabilities}},
		Tmpfs:        map[string]api.Tmpfs{"/a": {}, "/b": {Mode: "0755"}},
		HostDevices:  map[string]string{"/a": "/dev/a", "/b": "/dev/b:rw", "/c": "/dev/disk/by-path/pci-0000:00"},
	}
	for _, c := range []api.Confinement{given, want} {
		if diff := cmp.Diff(want, api.Template{Confinement: c}.WithDefaults().Confinement); diff != "" {
			t.Error(diff)
		}
	}
}
