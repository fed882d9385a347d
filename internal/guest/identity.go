//go:build linux

package guest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/network"
)

// renew makes a clone a machine of its own. It can be repeated.
func (a *agent) renew(_ http.ResponseWriter, r *http.Request) error {
	var renewal Renewal
	if err := json.NewDecoder(r.Body).Decode(&renewal); err != nil {
		return err
	}
	root, _, err := a.root(r.Context())
	was, is := a.currentPlan().Identity, renewal.Identity
	// Randomness comes first, for the keys are made from it.
	if err = errors.Join(err, reseed(is.Seed), setTime(renewal.Time), unix.Sethostname([]byte(is.Hostname))); err != nil {
		return err
	}
	if err := configureLinks(is.Ports, was.Ports); err != nil {
		return err
	}
	if err := namespace.InRoot(string(root), func() error {
		return errors.Join(a.renewNames(was, is), setMachineID(is.Machine, a.contained), renewHostKeys())
	}); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.plan.Identity = is
	return nil
}

func (a *agent) renewNames(was, is Identity) (err error) {
	if a.contained {
		for path, file := range is.names() {
			if _, declared := a.plan.Files[path]; !declared {
				err = errors.Join(err, os.WriteFile(path, file.Content(), 0o644))
			}
		}
		return err
	}
	if hosts, readErr := os.ReadFile("/etc/hosts"); readErr == nil {
		err = os.WriteFile("/etc/hosts", []byte(strings.ReplaceAll(string(hosts), was.Hostname, is.Hostname)), 0o644)
	}
	return errors.Join(err, os.WriteFile("/etc/hostname", []byte(is.Hostname+"\n"), 0o644), claimDisk(is.Machine))
}

// reseed makes the kernel's randomness depend on a seed from now on, and not only at its next turn.
func reseed(seed []byte) error {
	pool, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer pool.Close()
	entropy := append(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed))), uint32(len(seed))), seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, pool.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&entropy[0]))); errno != 0 {
		return fmt.Errorf("add randomness: %w", errno)
	}
	return os.NewSyscallError("reseed", unix.IoctlSetInt(int(pool.Fd()), unix.RNDRESEEDCRNG, 0))
}

func setMachineID(id string, contained bool) (err error) {
	for _, path := range []string{"/etc/machine-id", "/var/lib/dbus/machine-id"} {
		if info, statErr := os.Lstat(path); statErr == nil && info.Mode().IsRegular() || path == "/etc/machine-id" {
			_ = namespace.Unmount(path) // systemd mounts one that it has made up
			err = errors.Join(err, os.WriteFile(path, []byte(id+"\n"), 0o444))
		}
	}
	if !contained {
		go func() { _ = exec.Command("systemctl", "--no-block", "try-restart", "systemd-journald").Run() }() // it files by the ID
	}
	return err
}

// renewHostKeys replaces the keys that the guest has. Those of RSA and DSA take too long to make, and are removed.
func renewHostKeys() error {
	old, _ := filepath.Glob("/etc/ssh/ssh_host_*_key*")
	if len(old) == 0 {
		return nil
	}
	for _, path := range old {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	_, edwards, edwardsErr := ed25519.GenerateKey(rand.Reader)
	nist, nistErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(edwardsErr, nistErr); err != nil {
		return err
	}
	return errors.Join(writeHostKey("ed25519", edwards), writeHostKey("ecdsa", nist))
}

func writeHostKey(kind string, key crypto.Signer) error {
	private, privateErr := ssh.MarshalPrivateKey(key, "")
	public, publicErr := ssh.NewPublicKey(key.Public())
	if err := errors.Join(privateErr, publicErr); err != nil {
		return err
	}
	path := "/etc/ssh/ssh_host_" + kind + "_key"
	return errors.Join(os.WriteFile(path, pem.EncodeToMemory(private), 0o600), os.WriteFile(path+".pub", ssh.MarshalAuthorizedKey(public), 0o644))
}

// configureLinks gives each link its address. It finds the link by its MAC, or by the one that it had before.
func configureLinks(ports, before []network.Port) error {
	devices, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, device := range devices {
		has := func(port network.Port) bool { return port.MAC == device.Attrs().HardwareAddr.String() }
		if at := max(slices.IndexFunc(ports, has), slices.IndexFunc(before, has)); at >= 0 && at < len(ports) && device.Type() == "device" {
			err = errors.Join(err, configureLink(device, ports[at], at == 0))
		} else if device.Attrs().Flags&net.FlagLoopback != 0 {
			err = errors.Join(err, netlink.LinkSetUp(device))
		}
	}
	if err != nil {
		return fmt.Errorf("configure the network: %w", err)
	}
	return nil
}

func configureLink(device netlink.Link, port network.Port, first bool) error {
	cidr := func(prefix netip.Prefix) *net.IPNet {
		return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
	}
	mac, err := net.ParseMAC(port.MAC)
	if err == nil && port.MAC != device.Attrs().HardwareAddr.String() {
		err = netlink.LinkSetHardwareAddr(device, mac)
	}
	old, _ := netlink.AddrList(device, unix.AF_INET)
	for _, address := range old {
		_ = netlink.AddrDel(device, &address) // the first may take the others with it
	}
	route := &netlink.Route{LinkIndex: device.Attrs().Index, Gw: port.Gateway.AsSlice()}
	if !first {
		route.Dst = cidr(port.Services)
	}
	return errors.Join(err, netlink.LinkSetMTU(device, port.MTU), netlink.LinkSetUp(device), netlink.AddrReplace(device, &netlink.Addr{IPNet: cidr(port.Address)}), netlink.RouteReplace(route))
}
