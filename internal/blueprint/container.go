package blueprint

import (
	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

func confinementKeys(c *api.Confinement) keys {
	return keys{
		"hostname":     func(v *value) { c.Hostname = v.text() },
		"hosts":        func(v *value) { c.Hosts = mapOf(v, "a mapping from names to addresses", (*value).text) },
		"dns":          func(v *value) { c.DNS = v.texts() },
		"dns_search":   func(v *value) { c.DNSSearch = v.texts() },
		"tmpfs":        func(v *value) { c.Tmpfs = mapOf(v, "a mapping, like {/tmp: {size: 64Mi}}", (*value).tmpfs) },
		"shm_size":     func(v *value) { c.ShmSize = positive(v, v.size()) },
		"groups":       func(v *value) { c.Groups = v.texts() },
		"sysctls":      func(v *value) { c.Sysctls = mapOf(v, "a mapping, like {net.core.somaxconn: 1024}", (*value).text) },
		"ulimits":      func(v *value) { c.Ulimits = mapOf(v, "a mapping, like {nofile: 65536}", (*value).ulimit) },
		"host_devices": func(v *value) { c.HostDevices = mapOf(v, "a mapping, like {/dev/fuse: /dev/fuse}", (*value).text) },
		"init":         func(v *value) { c.Init = v.boolean() },
		"read_only":    func(v *value) { c.ReadOnly = v.boolean() },
		"host_network": func(v *value) { c.HostNetwork = v.boolean() },
		"privileged":   func(v *value) { c.Privileged = v.boolean() },
		"capabilities": func(v *value) {
			v.object("a change, like {add: [NET_ADMIN]}", keys{
				"add":  func(v *value) { c.Capabilities.Add = v.texts() },
				"drop": func(v *value) { c.Capabilities.Drop = v.texts() },
			})
		},
	}
}

func (v *value) tmpfs() (t api.Tmpfs) {
	v.object("a filesystem, like {size: 64Mi} or {}", keys{
		"size": func(v *value) { t.Size = positive(v, v.size()) },
		"mode": func(v *value) { t.Mode = v.text() },
		"exec": func(v *value) { t.Exec = v.boolean() },
	})
	return t
}

func (v *value) ulimit() (u api.Ulimit) {
	if v.node.Kind != yaml.MappingNode {
		both := v.integer()
		return api.Ulimit{Soft: both, Hard: both}
	}
	var soft, hard bool
	v.object("a limit, like {soft: 1024, hard: 4096}", keys{
		"soft": func(v *value) { u.Soft, soft = v.integer(), true },
		"hard": func(v *value) { u.Hard, hard = v.integer(), true },
	})
	if !soft || !hard {
		v.fail(`give both "soft" and "hard", or one number for the two`)
	}
	return u
}
