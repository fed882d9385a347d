//go:build linux

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/wake"
)

// A Host keeps one node's networks in the kernel. All that it makes outlives it,
// and a new Host adopts what it finds.
type Host struct {
	// Disturbed rings when something that the host keeps may have been changed.
	Disturbed wake.Bell

	dir, key, boot string
	links, flows   *netlink.Handle
	rules          *ruleset
	stopWatching   func()

	mu       sync.Mutex
	networks map[int]*segment
	// attached is by the path of an instance's namespace.
	attached map[string][]Attachment
	machine  machine
	opened   []string
	// checked is false until links and the host's own firewall have been looked at. Then insides instances are too.
	checked bool
	insides int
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
	h := &Host{
		Disturbed: wake.NewBell(), dir: dir, key: key, boot: boot, links: &netlink.Handle{}, flows: flows, rules: rules,
		networks: map[int]*segment{}, attached: map[string][]Attachment{},
	}
	h.stopWatching = h.watch(rules, h.tableName())
	return h, nil
}

func (h *Host) watch(rules *ruleset, table string) (stop func()) {
	return watch(rules, table, func(tampered bool) {
		if tampered {
			rules.tampered.Store(true)
		}
		h.Disturbed.Ring()
	})
}

// Close releases sockets, and changes nothing in the kernel.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for number, s := range h.networks {
		s.close()
		delete(h.networks, number)
	}
	h.stopWatching()
	h.rules.close()
	h.flows.Close()
}

func (h *Host) tableName() string            { return "hostler-" + h.key }
func (h *Host) linkPrefix() string           { return uplinkPrefix + h.key }
func (h *Host) uplinkName(number int) string { return fmt.Sprintf("%s%x", h.linkPrefix(), number) }

func (h *Host) namespacePath(number int) string {
	return filepath.Join(h.dir, fmt.Sprintf("%d.netns", number))
}

// Suspect makes the next Sync look at what is really there, and put back what is missing.
// The kernel announces no change inside an instance, so it also looks into that many, picked at random.
func (h *Host) Suspect(insides int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checked, h.insides = false, insides
}

// Sync puts a plan in force, and returns the names that DNS should answer.
func (h *Host) Sync(plan Plan) ([]dns.Zone, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	zones, err := h.sync(plan)
	h.checked, h.insides = err == nil, 0
	return zones, err
}

func (h *Host) sync(plan Plan) (zones []dns.Zone, err error) {
	if !h.checked {
		if h.machine, err = readMachine(h.links); err != nil {
			return nil, err
		}
		if err := h.planForwarding(); err != nil {
			return nil, err
		}
		if h.rules.verify() {
			for _, s := range h.networks {
				s.inForce = nil // connections may have been made that no rule has judged
			}
		}
	}
	f := gather(plan, h.machine.addresses())
	var networks []attached
	var arrivalErr error
	for _, l := range f.layouts(h.lingers) {
		if s := h.networks[l.Number]; s != nil {
			arrivalErr = errors.Join(arrivalErr, s.followArrivals(l)) // before the rules let the guest send
		}
		s, err := h.syncSegment(l)
		if err != nil {
			return nil, err
		}
		networks, zones = append(networks, attached{l, s.uplink}), append(zones, l.zone(s.path))
	}
	if err := h.rules.apply(hostTable(h.tableName(), f, networks, h.opened)); err != nil {
		return nil, err
	}
	if !h.checked {
		// Only now, because the table is what keeps an opened link from routing for others, and strangers' VXLAN out.
		err = errors.Join(h.openLinks(), h.setPassage(true), h.reattach(h.insides))
	}
	for _, n := range networks {
		s := h.networks[n.Number]
		err = errors.Join(err, s.followDepartures(n.layout), s.syncOverlay(h.links, n.layout, h.checked), h.endStaleFlows(n))
	}
	return zones, errors.Join(err, arrivalErr, h.syncFloating(f.self.Address, networks), h.removeUnused(networks))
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
		s.inForce = n.layout
	}
	return err
}

// removeUnused removes the networks that the node has no part in any more, those of an earlier agent too.
func (h *Host) removeUnused(used []attached) (err error) {
	if h.checked && len(used) == len(h.networks) {
		return nil
	}
	entries, _ := os.ReadDir(h.dir)
	for _, entry := range entries {
		var number int
		if _, unnamed := fmt.Sscanf(entry.Name(), "%d.netns", &number); unnamed != nil || slices.ContainsFunc(used, func(n attached) bool { return n.Number == number }) {
			continue
		}
		if s := h.networks[number]; s != nil {
			err = errors.Join(err, removeLink(s.links, overlayName)) // now, so that its identifier is free for the network's return
			s.close()
			delete(h.networks, number)
		}
		err = errors.Join(err, h.removeUplink(h.uplinkName(number)), namespace.RemoveNet(h.namespacePath(number)))
	}
	return err
}

func (h *Host) removeUplink(name string) error {
	inside := h.machine.transit[name].Next()
	delete(h.machine.transit, name)
	return errors.Join(removeLink(h.links, name), deleteFlows(h.flows, func(f flow) bool { return f.reached.Addr() == inside }))
}

// Teardown removes the node's links, rules and namespaces, and undoes its changes to the host.
func (h *Host) Teardown() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closeLinks()
	h.machine, err = readMachine(h.links)
	devices, listErr := h.links.LinkList()
	for floating, through := range h.machine.floating {
		if strings.HasPrefix(through.link, h.linkPrefix()) {
			h.dropFloating(floating)
		}
	}
	err = errors.Join(err, listErr, h.setPassage(false))
	paths, _ := os.ReadDir(h.dir)
	for _, entry := range paths {
		// The kernel frees a namespace in its own time, and the overlay's socket on the host with it.
		if path := filepath.Join(h.dir, entry.Name()); namespace.Identity(path) != 0 {
			err = errors.Join(err, namespace.InNet(path, func() error { return removeLink(&netlink.Handle{}, overlayName) }))
		}
	}
	for _, device := range devices {
		if name := device.Attrs().Name; strings.HasPrefix(name, h.linkPrefix()) {
			err = errors.Join(err, h.removeUplink(name))
		}
	}
	return errors.Join(err, h.rules.remove(hostTable(h.tableName(), gather(Plan{}, []netip.Addr{}), nil, nil)), namespace.UnmountBelow(h.dir))
}
