//go:build linux

package lab

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// guestPatience takes the place of Patience, because an emulated processor is some twenty times slower.
const guestPatience = 15 * time.Minute

// serve runs in the guest. It says that it is ready, and then answers each line, which is a script,
// with a line of its status, output and error output. All text travels in base64.
const serve = `
until [ -e /dev/virtio-ports/lab ]; do sleep 0.1; done
exec <>/dev/virtio-ports/lab >&0
echo ready
while read -r script; do
	echo "$script" | base64 -d >/run/lab.sh
	sh -e /run/lab.sh </dev/null >/run/lab.out 2>/run/lab.err
	echo "$?,$(base64 -w0 /run/lab.out),$(base64 -w0 /run/lab.err)"
done
`

// A Guest is a virtual machine with systemd, cgroup v2 and a kernel of its own, which a Host cannot
// have. It has no network device. scripts/guest-image makes what it starts from.
type Guest struct {
	// owner is the test that the machine lasts for. Methods report to the test that they are given, which may be a subtest.
	owner      testing.TB
	image, dir string
	qemu       *Process
	port       *os.File
	answers    *bufio.Reader
}

// StartGuest boots a new guest, which finds the given files in /mnt.
func StartGuest(t testing.TB, files ...string) *Guest {
	t.Helper()
	g := &Guest{owner: t, image: Cached(t, "debian-guest"), dir: t.TempDir()}
	const makeDisks = `cp --sparse=always "$1/disk" root; shift; mkdir files; cp "$@" files; mkfs.ext4 -q -d files mnt 256M`
	disks := exec.Command("sh", append([]string{"-ec", makeDisks, "sh", g.image, Write(t, "serve", serve)}, files...)...)
	disks.Dir = g.dir
	Start(t, disks).Wait().Want(0)
	g.boot(t)
	return g
}

func (g *Guest) boot(t testing.TB) {
	t.Helper()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	Check(t, err)
	ours, theirs := os.NewFile(uintptr(ends[0]), "guest"), os.NewFile(uintptr(ends[1]), "lab")
	g.owner.Cleanup(func() { _ = ours.Close() })
	// Emulation works everywhere, which KVM inside another virtual machine does not.
	qemu := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-smp", "1", "-m", "1024",
		// Its clock goes by the instructions that it has run, so that no timeout of systemd's depends on how busy this machine is.
		"-icount", "shift=2",
		"-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", filepath.Join(g.image, "kernel"), "-initrd", filepath.Join(g.image, "initrd"),
		"-append", "root=/dev/vda rw console=ttyS0 panic=-1 no_timer_check cryptomgr.notests mitigations=off printk.devkmsg=on systemd.show_status=0",
		// What the guest has written to its disk outlasts QEMU without being flushed here.
		"-drive", "file=root,format=raw,if=virtio,cache=unsafe", "-drive", "file=mnt,format=raw,if=virtio,readonly=on",
		"-chardev", "socket,id=lab,fd=3", "-device", "virtio-serial", "-device", "virtserialport,chardev=lab,name=lab")
	qemu.Dir, qemu.ExtraFiles = g.dir, []*os.File{theirs}
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	g.qemu, g.port, g.answers = Start(g.owner, qemu), ours, bufio.NewReader(ours)
	_ = theirs.Close()
	g.receive(t, "booting")
}

func (g *Guest) send(t testing.TB, script string) {
	t.Helper()
	_, err := fmt.Fprintln(g.port, base64.StdEncoding.EncodeToString([]byte(script)))
	Check(t, err)
}

func (g *Guest) receive(t testing.TB, what string) string {
	t.Helper()
	Check(t, g.port.SetReadDeadline(time.Now().Add(guestPatience)))
	line, err := g.answers.ReadString('\n')
	if err != nil {
		g.qemu.Kill() // a late answer would be taken for the next script's
		t.Fatalf("%s: the guest did not answer: %v\n%s%s", what, err, &g.qemu.Stdout, &g.qemu.Stderr)
	}
	return strings.TrimSuffix(line, "\n")
}

// Run runs a script as root, to its end or its first failure.
func (g *Guest) Run(t testing.TB, script string) Result {
	t.Helper()
	g.send(t, script)
	fields := strings.Split(g.receive(t, script), ",")
	Check(t, Unless(len(fields) == 3, "%s: the guest answered %q", script, fields))
	decode := func(field string) string {
		text, err := base64.StdEncoding.DecodeString(field)
		Check(t, err)
		return string(text)
	}
	status, err := strconv.Atoi(fields[0])
	Check(t, err)
	return Result{t: t, command: script, Status: status, Stdout: decode(fields[1]), Stderr: decode(fields[2])}
}

// Shell runs a script, which must succeed, and returns its output without the last newline.
func (g *Guest) Shell(t testing.TB, script string) string {
	t.Helper()
	return strings.TrimSuffix(g.Run(t, script).Want(0).Stdout, "\n")
}

// Reboot has systemd restart the guest, and returns what the console showed meanwhile of the shutdown.
func (g *Guest) Reboot(t testing.TB) string {
	t.Helper()
	before := len(g.qemu.Stdout.String())
	g.send(t, "systemctl reboot")
	select {
	case <-g.qemu.exited:
	case <-time.After(guestPatience):
		t.Fatalf("the guest did not shut down:\n%s", g.qemu.Stdout.String()[before:])
	}
	console := g.qemu.Stdout.String()[before:]
	Contains(t, console, "reboot: Restarting system")
	g.boot(t)
	return console
}

// CutPower loses all that the guest has not written to its disk, and boots it again.
func (g *Guest) CutPower(t testing.TB) {
	t.Helper()
	g.qemu.Kill()
	g.boot(t)
}
