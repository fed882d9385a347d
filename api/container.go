package api

// Confinement holds the keys of a Template that say what an instance sees of its kernel and its node.
type Confinement struct {
	Hostname     string            `json:"hostname,omitempty" doc:"Default: the instance's name."`
	Hosts        map[string]string `json:"hosts,omitempty" doc:"Further entries for /etc/hosts: an address by name."`
	DNS          []string          `json:"dns,omitempty" doc:"Resolvers for the names that are not the cluster's. Default: the node's."`
	DNSSearch    []string          `json:"dns_search,omitempty" doc:"Default: the node's."`
	Tmpfs        map[string]Tmpfs  `json:"tmpfs,omitempty" doc:"Filesystems in memory, by absolute path."`
	ShmSize      Size              `json:"shm_size,omitempty" doc:"The size of /dev/shm. Default: 64Mi."`
	Capabilities Capabilities      `json:"capabilities,omitzero"`
	Groups       []string          `json:"groups,omitempty" doc:"Further groups of its user, by name or number."`
	Sysctls      map[string]string `json:"sysctls,omitempty" doc:"Only those that belong to its own namespaces."`
	Ulimits      map[string]Ulimit `json:"ulimits,omitempty" doc:"By name, such as nofile."`
	HostDevices  map[string]string `json:"host_devices,omitempty" doc:"Devices of its node, by their path in the instance."`
	Init         bool              `json:"init,omitempty" doc:"Run the command under a first process that passes signals on and reaps orphans."`
	ReadOnly     bool              `json:"read_only,omitempty" doc:"The image's files cannot be written."`
	HostNetwork  bool              `json:"host_network,omitempty" doc:"Share the node's network, where no rule applies."`
}

// A Tmpfs is a filesystem in memory, which counts against the instance's.
type Tmpfs struct {
	Size Size   `json:"size,omitempty"`
	Mode string `json:"mode,omitempty" doc:"Octal permissions. Default: 1777."`
	Exec bool   `json:"exec,omitempty" doc:"Programs may be run from it."`
}

// Capabilities changes the default set. Names are like NET_ADMIN, or ALL.
type Capabilities struct {
	Add  []string `json:"add,omitempty"`
	Drop []string `json:"drop,omitempty"`
}

// A Ulimit is a resource limit. -1 is none.
type Ulimit struct {
	Soft int `json:"soft"`
	Hard int `json:"hard"`
}

func (c Confinement) withDefaults() Confinement {
	c.Hosts, c.Tmpfs, c.Sysctls, c.Ulimits, c.HostDevices = nilIfEmpty(c.Hosts), nilIfEmpty(c.Tmpfs), nilIfEmpty(c.Sysctls), nilIfEmpty(c.Ulimits), nilIfEmpty(c.HostDevices)
	c.DNS, c.DNSSearch, c.Groups = orNil(c.DNS), orNil(c.DNSSearch), orNil(c.Groups)
	c.Capabilities = Capabilities{orNil(c.Capabilities.Add), orNil(c.Capabilities.Drop)}
	return c
}

func (t Template) validateConfinement(f field) {}

func (b Blueprint) validateAliases(f field) {}
