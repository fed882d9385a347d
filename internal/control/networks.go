package control

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// candidateRanges lists the ranges that the default network may take, best
// first. They avoid the defaults of Docker, Podman and the common Kubernetes networks.
func candidateRanges() (ranges []netip.Prefix) {
	for _, block := range []struct{ first, from, to byte }{{10, 212, 219}, {172, 28, 31}, {100, 112, 119}, {198, 18, 19}} {
		for second := block.from; second <= block.to; second++ {
			ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom4([4]byte{block.first, second, 0, 0}), 16))
		}
	}
	return ranges
}

// RoutedOver returns a route of a node that overlaps the range.
func RoutedOver(v *store.View, cidr netip.Prefix) (node string, route netip.Prefix, found bool) {
	for _, node := range state.Nodes.All(v) {
		if at := slices.IndexFunc(node.Machine.Routes, cidr.Overlaps); at >= 0 {
			return node.Name, node.Machine.Routes[at], true
		}
	}
	return "", netip.Prefix{}, false
}

// ensureNetwork creates the default network, and moves it while nothing has an address in it.
func (c *Controller) ensureNetwork(tx *store.Tx) {
	network := state.Network{Tenant: api.DefaultTenant, Network: link.Network{Number: 1}}
	if existing := state.Networks.Get(tx.View, network.Key()); existing != nil {
		if network = *existing; state.Services.Len(tx.View)+state.Instances.Len(tx.View) > 0 {
			if c.config.Range.IsValid() && c.config.Range != network.Range {
				c.config.Log.Warn("the network keeps its range until every blueprint is destroyed", "range", network.Range, "asked", c.config.Range)
			}
			return
		}
	}
	chosen := c.config.Range
	if !chosen.IsValid() {
		candidates := candidateRanges()
		if network.Range.IsValid() {
			candidates = slices.Insert(candidates, 0, network.Range)
		}
		// If a node routes them all, the first still works for everything but that route.
		chosen = candidates[max(0, slices.IndexFunc(candidates, func(cidr netip.Prefix) bool {
			_, _, routed := RoutedOver(tx.View, cidr)
			return !routed
		}))]
	}
	if chosen != network.Range {
		network.Range = chosen
		network.Generation++
		state.Networks.Put(tx, network)
		c.event(tx, api.Event{Code: "network.ranged", Tenant: network.Tenant, Object: "network:default", Message: "uses " + chosen.String()})
	}
}

func (c *Controller) instanceAddress(v *store.View, tenant string) (netip.Addr, error) {
	return c.freeAddress(v, tenant, link.Network.Instances, state.InstancesByAddress.Count)
}

func (c *Controller) serviceAddress(v *store.View, tenant string) (netip.Addr, error) {
	return c.freeAddress(v, tenant, link.Network.Services, state.ServicesByAddress.Count)
}

// freeAddress goes round one half of a network, so that an address which a
// client may have cached is the last to be used again.
func (c *Controller) freeAddress(v *store.View, tenant string, half func(link.Network) netip.Prefix, owners func(*store.View, string) int) (netip.Addr, error) {
	network := state.Networks.Get(v, tenant)
	if network == nil {
		return netip.Addr{}, errNoNetwork
	}
	pool := half(network.Network)
	first := pool.Addr().Next().Next() // after the network's own address and the gateway
	address := c.lastAddress[pool]
	for range poolSize(pool) {
		if address = address.Next(); !pool.Contains(address.Next()) { // the last is for broadcast
			address = first
		}
		if owners(v, state.AddressKey(tenant, address)) == 0 {
			c.lastAddress[pool] = address
			return address, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("the network has no free address in %s; remove something, or start with a larger --network-range", pool)
}

func poolSize(pool netip.Prefix) int { return 1<<(32-pool.Bits()) - 3 }
