package api

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Limits on a Confinement.
const (
	maxHostname = 64 // the kernel's
	maxHosts    = 1000
	// maxResolvers and maxSearched are what every C library reads.
	maxResolvers = 3
	maxSearched  = 6
	// maxEntries bounds each of the other lists and mappings.
	maxEntries = 100
	minTmpfs   = 4 * KiB
	maxSetting = 1024
)

// refusedKeys returns the keys that a kind cannot honour, each with the reason.
func refusedKeys(kind Kind) map[string]string {
	switch kind {
	case KindVM:
		return map[string]string{
			"capabilities": "root has them all in a kernel of its own", "ulimits": "its program can set any itself", "read_only": "it has a disk of its own",
			"host_devices": "it cannot be given its node's devices", "host_network": "it has a kernel of its own",
			"privileged": "root may do anything in a kernel of its own",
		}
	case KindProcess:
		const files = "it runs on the host's files"
		return map[string]string{
			"tmpfs": files, "shm_size": files, "read_only": files, "host_devices": "it has all the host's devices",
			"capabilities": "it has those of its user", "sysctls": "it shares the host's kernel settings", "init": "it is not a first process, and its orphans are reaped",
			"privileged": "it may do what its user may",
		}
	}
	return nil
}

func (t Template) validateConfinement(f field) {
	given := t.given()
	if len(given) == 0 {
		return
	}
	refused := refusedKeys(t.Kind)
	for _, key := range given {
		if reason := refused[key]; reason != "" {
			f.at(key).name().given(f.at("kind")).fail("kind %s takes no %q, for %s; remove it, or use a container", t.Kind, key, reason)
		}
	}
	t.validateNames(f)
	t.validateTmpfs(f)
	t.Capabilities.validate(f.at("capabilities"))
	for i, group := range within(f.at("groups"), t.Groups, maxEntries) {
		number, err := strconv.ParseFloat(group, 64)
		if group == "" || len(group) > 255 || strings.ContainsAny(group, ":,") || strings.ContainsFunc(group, isBlank) || err == nil && (number < 0 || number >= 1<<31) {
			f.at("groups").item(i).fail("%.80q is not a group; write it like video or 44", group)
		}
	}
	for _, name := range keysWithin(f.at("sysctls"), t.Sysctls, maxEntries) {
		t.validateSysctl(f, name)
	}
	for _, name := range keysWithin(f.at("ulimits"), t.Ulimits, maxEntries) {
		t.Ulimits[name].validate(f.at("ulimits", name), name)
	}
	for _, target := range keysWithin(f.at("host_devices"), t.HostDevices, maxEntries) {
		place := f.at("host_devices", target)
		if source, _ := SplitHostDevice(t.HostDevices[target]); !isCleanPath(target) || target == "/dev" {
			place.name().fail("%.80q is not the absolute path of a device; write it like /dev/fuse", target)
		} else if !isCleanPath(source) {
			place.fail("%.80q is not the absolute path of a device; write it like /dev/fuse, or /dev/sdb:r to allow only reading", t.HostDevices[target])
		}
	}
	if t.HostNetwork && len(t.Networks) > 0 {
		f.at("networks").name().fail(`with "host_network" it is on none of the cluster's networks; remove one of the two`)
	}
}

// within returns a list, or reports it and returns nothing if it is too long.
func within(f field, list []string, limit int) []string {
	if len(list) > limit {
		f.name().fail("%d entries is over the limit of %d", len(list), limit)
		return nil
	}
	return list
}

func keysWithin[V any](f field, values map[string]V, limit int) []string {
	keys := within(f, slices.Collect(maps.Keys(values)), limit)
	slices.Sort(keys)
	return keys
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

func isCleanPath(name string) bool {
	return len(name) <= maxPath && name != "/" && name == path.Clean("/"+name) && !strings.Contains(name, "\x00")
}

func isWord(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
	})
}

// checkDomainName takes underscores too, as resolvers do.
func checkDomainName(name string, longest int) error {
	if len(name) > longest {
		return fmt.Errorf("the name is %d characters long; use at most %d", len(name), longest)
	}
	if _, err := netip.ParseAddr(name); err == nil {
		return fmt.Errorf("%s is an address; give a name, like db.example.com", name)
	}
	for label := range strings.SplitSeq(name, ".") {
		if !isWord(label) || len(label) > 63 {
			return fmt.Errorf("%q is not a host name; use letters, digits, hyphens and underscores, with at most 63 between dots", name)
		}
	}
	return nil
}

const maxDomainName = 253

func (t Template) validateNames(f field) {
	if t.Hostname != "" {
		f.at("hostname").check(checkDomainName(t.Hostname, maxHostname))
	}
	for _, name := range keysWithin(f.at("hosts"), t.Hosts, maxHosts) {
		place := f.at("hosts", name)
		address, err := netip.ParseAddr(t.Hosts[name])
		if place.name().check(checkDomainName(strings.TrimSuffix(name, "."), maxDomainName)) && t.Hosts[name] != HostGateway && (err != nil || address.Zone() != "") {
			place.fail("%.80q is not an address; write it like 192.0.2.7, or %s for the instance's node", t.Hosts[name], HostGateway)
		}
	}
	for i, text := range within(f.at("dns"), t.DNS, maxResolvers) {
		switch address, err := netip.ParseAddr(text); {
		case err != nil || address.Zone() != "" || address.IsUnspecified() || address.IsMulticast() || text == "255.255.255.255":
			f.at("dns").item(i).fail("%.80q is not a resolver's address; write it like 192.0.2.53, with no port", text)
		case address.Is6() && !t.HostNetwork:
			f.at("dns").item(i).given(f.at("host_network")).fail("instances have no IPv6; give an IPv4 address")
		case address.IsLoopback() && t.Kind == KindVM:
			f.at("dns").item(i).fail(`the cluster cannot pass queries to a resolver inside a VM; give the VM its own /etc/resolv.conf in "files"`)
		}
	}
	for i, domain := range within(f.at("dns_search"), t.DNSSearch, maxSearched) {
		if domain != "." {
			f.at("dns_search").item(i).check(checkDomainName(domain, maxDomainName))
		}
	}
	for _, clash := range []struct {
		key, file string
		set       bool
	}{{"hosts", "/etc/hosts", t.Hosts != nil}, {"dns_search", "/etc/resolv.conf", t.DNSSearch != nil}} {
		if _, replaced := t.Files[clash.file]; replaced && clash.set {
			f.at(clash.key).name().fail(`"files" replaces %s, so this would have no effect; remove one of the two`, clash.file)
		}
	}
}

func (t Template) validateTmpfs(f field) {
	checkSize := func(f field, size Size) {
		if size != 0 && size < minTmpfs {
			f.fail("%s is too little; write it like 64Mi", withUnit(size))
		}
	}
	checkSize(f.at("shm_size"), t.ShmSize)
	for _, dir := range keysWithin(f.at("tmpfs"), t.Tmpfs, maxEntries) {
		place := f.at("tmpfs", dir)
		_, isVolume := t.Volumes[dir]
		switch {
		case !isCleanPath(dir):
			place.name().fail("%.80q is not the absolute path of a directory; write it like /run/app", dir)
		case dir == "/dev" || dir == "/dev/pts" || dir == "/sys" || strings.HasPrefix(dir+"/", "/proc/"):
			place.name().fail("%s is the kernel's; choose another directory", dir)
		case isVolume:
			place.name().fail("a volume is mounted at %s too; remove one of the two", dir)
		case dir == "/dev/shm" && t.ShmSize != 0:
			place.name().fail(`"shm_size" is for the same directory; remove one of the two`)
		default:
			for above := dir; above != "/"; above = path.Dir(above) {
				if _, isFile := t.Files[above]; isFile {
					place.name().fail(`%s is one of the "files"; remove one of the two`, above)
				}
			}
		}
		checkSize(place.at("size"), t.Tmpfs[dir].Size)
		_, err := t.Tmpfs[dir].Permissions()
		place.at("mode").check(err)
	}
}

func (c Capabilities) validate(f field) {
	known := append(CapabilityNames(), AllCapabilities)
	check := func(f field, names []string) {
		for i, name := range within(f, names, maxEntries) {
			if !slices.Contains(known, name) {
				advice := "name one from capabilities(7), like NET_ADMIN, or ALL"
				if meant := Nearest(name, mapped(known, strings.ToLower)); meant != "" {
					advice = fmt.Sprintf("did you mean %q?", strings.ToUpper(meant))
				}
				f.item(i).fail("unknown capability %.80q; %s", name, advice)
			}
		}
	}
	check(f.at("add"), c.Add)
	check(f.at("drop"), c.Drop)
}

// isNamespaced reports whether a container has a value of its own for a kernel setting.
func isNamespaced(name string) bool {
	rest, inKernel := strings.CutPrefix(name, "kernel.")
	return strings.HasPrefix(name, "net.") || strings.HasPrefix(name, "fs.mqueue.") ||
		inKernel && slices.Contains(strings.Fields("domainname msgmax msgmnb msgmni sem shmall shmmax shmmni shm_rmid_forced"), rest)
}

func (t Template) validateSysctl(f field, name string) {
	place, parts := f.at("sysctls", name), strings.Split(name, ".")
	switch value := t.Sysctls[name]; {
	case len(name) > maxSetting || len(parts) < 2 || slices.ContainsFunc(parts, func(part string) bool { return !isWord(part) }):
		place.name().fail("%.80q is not the name of a kernel setting; write it like net.core.somaxconn", name)
	case t.Kind == KindContainer && !isNamespaced(name):
		place.name().given(f.at("kind")).fail(`%s holds for the whole node; set it there, or use "kind: vm"`, name)
	case t.HostNetwork && parts[0] == "net":
		place.name().fail(`with "host_network", %s is the node's own; set it there`, name)
	case value == "" || len(value) > maxSetting || strings.ContainsAny(value, "\x00\n"):
		place.fail("give one line of 1 to %d bytes", maxSetting)
	}
}

func (u Ulimit) validate(f field, name string) {
	switch {
	case !slices.Contains(UlimitNames(), name):
		f.name().fail("unknown limit %.80q; %s", name, Suggest(name, slices.Sorted(slices.Values(UlimitNames()))))
	case min(u.Soft, u.Hard) < Unlimited:
		f.fail("%d is negative; use -1 for no limit", min(u.Soft, u.Hard))
	case u.Hard != Unlimited && (u.Soft > u.Hard || u.Soft == Unlimited):
		f.given(f.at("soft"), f.at("hard")).fail("the soft limit is above the hard one, which is %d; write it like {soft: 1024, hard: 4096}", u.Hard)
	}
}

func (b Blueprint) validateAliases(f field) {
	for _, name := range slices.Sorted(maps.Keys(b.Services)) {
		place := f.at("services", name, "aliases")
		for i, alias := range within(place, b.Services[name].Aliases, maxEntries) {
			if place.item(i).check(checkDomainName(alias, maxDomainName)) && alias == "localhost" {
				place.item(i).fail("%q is always the instance that asks; choose another name", alias)
			}
		}
	}
}

// validateHostNetworks refuses what needs an address in the cluster, for the workloads that have none.
func (b Blueprint) validateHostNetworks(f field) {
	workloads, onHost := b.Workloads(), map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		if w := workloads[name]; w.HostNetwork && w.Kind != KindVM {
			onHost[name], onHost[b.Name+"/"+name] = true, true
			w.validateOnHost(f.at(w.Section(), name))
		}
	}
	check := func(f field, ends []string) {
		for i, end := range ends {
			if onHost[end] {
				f.item(i).fail(`%q has "host_network", where no rule applies; take it out of the rule, and name its node's address to let others reach it`, end)
			}
		}
	}
	for i, rule := range b.Allow {
		if len(onHost) > 0 {
			check(f.at("allow").item(i).at("from"), rule.From)
			check(f.at("allow").item(i).at("to"), rule.To)
		}
	}
}

func (w Workload) validateOnHost(f field) {
	if w.Stock != nil {
		f.at("host_network").name().fail("a pool's instances are kept apart by networks of their own; remove it")
	}
	refuse := func(key string, set bool) {
		if set {
			f.at(key).name().fail(`with "host_network" it has no address in the cluster; remove one of the two`)
		}
	}
	refuse("aliases", w.Aliases != nil)
	refuse("floating", w.Floating != "")
	refuse("routes", len(w.Routes) > 0)
	for i, p := range w.Publish {
		if !p.Host || p.To != p.Port || p.From != nil {
			f.at("publish").item(i).fail(`with "host_network" the program listens on the node itself, so nothing is balanced, translated or filtered; `+
				`remove it, or reserve the port with {port: %d, host: true}`, p.To)
		}
	}
}
