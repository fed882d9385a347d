//go:build linux

package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/network"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// name tells a spec what the instance is called, and how it finds others.
func (w *worker) name(ctx context.Context, spec *driver.Spec, assignment link.Assignment, gateway netip.Addr) error {
	given, address := spec.Confinement, assignment.Interfaces[0].Address
	own := api.InstanceName(assignment.Workload.Workload, assignment.Index)
	names, hosts := []string{own, own + "." + assignment.Blueprint}, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	if given.HostNetwork {
		if content, err := os.ReadFile("/etc/hosts"); err == nil {
			hosts = strings.TrimSuffix(string(content), "\n") + "\n"
		}
		own, _ = os.Hostname() // it does not fail on Linux
		address, names, spec.ResolvConf = w.agent.ownAddress(), []string{own}, dns.ResolvConfOnHost(given.DNS, given.DNSSearch)
	} else {
		spec.ResolvConf = dns.ResolvConf(gateway, given.DNSSearch)
	}
	if short, _, dotted := strings.Cut(given.Hostname, "."); dotted {
		names = slices.Insert(names, 0, given.Hostname, short)
	} else if short != "" {
		names = slices.Insert(names, 0, short)
	}
	further, err := w.furtherHosts(ctx, given)
	spec.Hostname, spec.Hosts = cmp.Or(given.Hostname, own), fmt.Sprintf("%s%s%s\t%s\n", hosts, further, address, strings.Join(names, " "))
	spec.Identity = append(spec.Identity, "HOSTLER_ADDRESS="+address.String())
	if given.DNS != nil {
		w.agent.update(w.agent.networkChanged) // a VM that keeps its disks may have had another template
	}
	return err
}

func (w *worker) furtherHosts(ctx context.Context, given api.Confinement) (lines string, err error) {
	node := loopback
	if !given.HostNetwork && slices.Contains(slices.Collect(maps.Values(given.Hosts)), api.HostGateway) {
		if err = w.agent.awaitNetwork(ctx); err == nil {
			node, err = w.agent.host.NodeAddress(w.record.Attachments[0])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given.Hosts)) {
		lines += strings.Replace(given.Hosts[name], api.HostGateway, node.String(), 1) + "\t" + name + "\n"
	}
	return lines, err
}

// addResolvers tells the network of the instance's own. A machine's namespace has no address to ask from.
func (w *worker) addResolvers(endpoint *link.Endpoint) {
	if spec := w.template.Load().Spec; !spec.HostNetwork {
		if endpoint.Resolvers = spec.DNS; spec.Kind != api.KindVM {
			endpoint.Namespace = w.instance.Network
		}
	}
}

func (a *Agent) ownAddress() netip.Addr {
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.machine.Address, loopback)
}

func (w *worker) onHostNetwork() bool {
	template := w.template.Load()
	return template != nil && template.Spec.HostNetwork
}

// attachLinks gives the instance its links. One on the host's network leaves its address in the cluster unused.
func (w *worker) attachLinks() error {
	if w.onHostNetwork() {
		return nil
	}
	return w.agent.host.Attach(w.instance.Network, w.record.Attachments)
}

// checkedAt returns where the instance's health is checked.
func (w *worker) checkedAt() network.Attachment {
	if w.onHostNetwork() {
		return network.Attachment{Address: loopback}
	}
	return w.record.Attachments[0]
}

// dialNode connects to an instance on the host's network, which may listen on any one of these addresses.
func (a *Agent) dialNode(ctx context.Context, port uint16) (conn net.Conn, err error) {
	for _, address := range []netip.Addr{loopback, netip.IPv6Loopback(), a.ownAddress()} {
		if conn, err = (&net.Dialer{}).DialContext(ctx, "tcp", netip.AddrPortFrom(address, port).String()); err == nil {
			break
		}
	}
	return conn, err
}
