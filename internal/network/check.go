//go:build linux

package network

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

// CheckKernel builds a network's links and rules in a namespace that ends with the check.
func CheckKernel() error {
	if _, err := os.Stat(bridgeFilterSysctl); err != nil && exec.Command("modprobe", "--dry-run", "br_netfilter").Run() != nil {
		return fmt.Errorf("the kernel has no br_netfilter, which the traffic rules need; install its modules, and kmod: %w", err)
	}
	return namespace.OnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		p := gather(Plan{Networks: map[string]link.Network{"": {Range: netip.MustParsePrefix("192.0.2.0/24")}}}, nil).layout("")
		scratch := &space{links: &netlink.Handle{}}
		if err := scratch.ensureBridge(p.Network, ethernetMTU); err != nil {
			return err
		}
		if err := scratch.links.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: uplinkName}, PeerName: "peer"}); err != nil {
			return fmt.Errorf("create a veth pair: %w", err)
		}
		if err := scratch.links.LinkAdd(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: overlayName}, VxlanId: 1, Port: link.OverlayPort}); err != nil {
			return fmt.Errorf("create a VXLAN link: %w", err)
		}
		rules, err := openRuleset(0)
		if err != nil {
			return err
		}
		defer rules.close()
		return rules.apply(p.antiSpoofing(), p.traffic())
	})
}
