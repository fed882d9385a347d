//go:build linux

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

// A Host keeps one node's networks in the kernel. All that it makes outlives it,
// and a new Host adopts what it finds.
type Host struct {
	dir, key, boot string
	links, flows   *netlink.Handle
	rules          *ruleset

	mu       sync.Mutex
	networks map[int]*segment
	machine  machine
	opened   []string
	// checked is false until links and the host's own firewall have been looked at.
	checked bool
}

// A segment is this node's part of one network.
type segment struct {
	*space
	link.Network
	uplink uplink
	rules  *ruleset
	flows  *netlink.Handle
	// inForce is the policy against which flows were last judged.
	inForce *policy
}

// Open returns the host of the node whose names contain key. It keeps its files
// in dir, and boot identifies this run of the kernel.
func Open(dir, key, boot string) (*Host, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	rules, err := openRuleset(0)
	if err != nil {
		return nil, err
	}
	flows, err := openFlows(netns.None())
	if err != nil {
		rules.close()
		return nil, err
	}
	return &Host{dir: dir, key: key, boot: boot, links: &netlink.Handle{}, flows: flows, rules: rules, networks: map[int]*segment{}}, nil
}

// Close releases sockets, and changes nothing in the kernel.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for number, s := range h.networks {
		s.close()
		delete(h.networks, number)
	}
	h.rules.close()
	h.flows.Close()
}

func (h *Host) tableName() string  { return "hostler-" + h.key }
func (h *Host) linkPrefix() string { return uplinkPrefix + h.key }

func (h *Host) namespacePath(number int) string {
	return filepath.Join(h.dir, fmt.Sprintf("%d.netns", number))
}

// Suspect makes the next Sync look at what is really there, and put back what is missing.
func (h *Host) Suspect() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checked = false
}

// Sync puts the views in force, and returns the names that DNS should answer.
func (h *Host) Sync(views []View) ([]dns.Zone, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	zones, err := h.sync(views)
	h.checked = err == nil
	return zones, err
}

func (h *Host) sync(views []View) (zones []dns.Zone, err error) {
	if !h.checked {
		if h.machine, err = readMachine(h.links); err != nil {
			return nil, err
		}
		if err := h.planForwarding(); err != nil {
			return nil, err
		}
		h.rules.verify()
	}
	var networks []attached
	for _, view := range views {
		p := compile(view, h.machine.addresses)
		s, err := h.syncSegment(p)
		if err != nil {
			return nil, err
		}
		networks, zones = append(networks, attached{p, s.uplink}), append(zones, p.zone(s.path))
	}
	if err := h.rules.apply(hostTable(h.tableName(), networks, h.machine.addresses, h.opened)); err != nil {
		return nil, err
	}
	if !h.checked {
		// Only now, because the table is what keeps an opened link from routing for others.
		if err := errors.Join(h.openLinks(), h.setPassage(true)); err != nil {
			return nil, err
		}
	}
	for _, n := range networks {
		if err := h.endStaleFlows(n); err != nil {
			return nil, err
		}
	}
	return zones, nil
}

func (h *Host) endStaleFlows(n attached) (err error) {
	s := h.networks[n.Number]
	if n.withdraws(s.inForce) {
		err = deleteFlows(s.flows, n.staleInside)
	}
	if err == nil && n.republishes(s.inForce) {
		err = deleteFlows(h.flows, n.staleOnHost)
	}
	if err == nil {
		s.inForce = n.policy
	}
	return err
}

func (h *Host) syncSegment(p *policy) (*segment, error) {
	s, known := h.networks[p.Number]
	if known && (s.Range != p.Range || !h.checked && namespace.Identity(s.path) == 0) {
		s.close()
		delete(h.networks, p.Number)
		known = false
	}
	if !known {
		var err error
		if s, err = h.openSegment(p.Network); err != nil {
			return nil, err
		}
		h.networks[p.Number] = s
	}
	if !h.checked {
		s.rules.verify()
	}
	// Rules come before links, so that no packet passes unjudged.
	err := s.rules.apply(p.antiSpoofing(), p.traffic())
	if err == nil && (!known || !h.checked) {
		if err = s.ensureBridge(p.Network, h.machine.mtu); err == nil {
			s.uplink, err = s.ensureUplink(h.links, fmt.Sprintf("%s%x", h.linkPrefix(), p.Number), h.machine)
		}
	}
	return s, err
}

func (h *Host) openSegment(network link.Network) (s *segment, err error) {
	if err := ensureBridgeFilter(); err != nil {
		return nil, err
	}
	s = &segment{Network: network}
	if s.space, err = openSpace(h.namespacePath(network.Number), networkSysctls); err != nil {
		return nil, err
	}
	if s.holdsOtherRange(network) {
		err = removeLink(s.links, bridgeName)
	}
	if err == nil {
		s.rules, err = openRuleset(int(s.fd))
	}
	if err == nil {
		if s.flows, err = openFlows(s.fd); err != nil {
			s.rules.close()
		}
	}
	if err != nil {
		s.space.close()
		return nil, err
	}
	return s, nil
}

func (s *segment) close() {
	s.rules.close()
	s.flows.Close()
	s.space.close()
}

// Attach gives an instance a network namespace at path, with its address in a
// network that Sync has set up. It changes nothing if the instance has one.
func (h *Host) Attach(path string, network int, address netip.Addr) error {
	s := h.segment(network)
	if s == nil {
		return errors.New("the node's network is not set up")
	}
	return s.attach(path, s.Network, address)
}

// Detach undoes Attach.
func (h *Host) Detach(path string, network int, address netip.Addr) error {
	// The kernel frees a namespace in its own time, and the address may be reused before that.
	if s := h.segment(network); s != nil && address.IsValid() {
		if err := removeLink(s.links, portName(address)); err != nil {
			return err
		}
	}
	return namespace.RemoveNet(path)
}

func (h *Host) segment(number int) *segment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.networks[number]
}

// Teardown removes the node's links, rules and namespaces, and undoes its changes to the host.
func (h *Host) Teardown() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closeLinks()
	m, err := readMachine(h.links)
	devices, listErr := h.links.LinkList()
	err = errors.Join(err, listErr, h.setPassage(false))
	for _, device := range devices {
		if name := device.Attrs().Name; strings.HasPrefix(name, h.linkPrefix()) {
			inside := m.transit[name].Next()
			err = errors.Join(err, removeLink(h.links, name), deleteFlows(h.flows, func(f flow) bool { return f.reached.Addr() == inside }))
		}
	}
	return errors.Join(err, h.rules.remove(hostTable(h.tableName(), nil, nil, nil)), namespace.UnmountBelow(h.dir))
}
