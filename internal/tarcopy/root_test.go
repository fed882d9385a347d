//go:build linux

package tarcopy

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// netRaw is cap_net_raw+ep, as the kernel stores it.
const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

func TestPackRootKeepsWhatAnImageNeeds(t *testing.T) {
	enter(t, `mkdir -p root/bin root/tmp copy; ln -s root link; cd root
		echo ping >bin/ping; chown 7:8 bin/ping tmp; chmod 4750 bin/ping; chmod 1777 tmp
		ln bin/ping bin/ping6; ln -s /bin/ping symbolic; chown -h 9:9 symbolic; mkfifo pipe; mknod null c 1 3`)
	attributes := map[string]string{"security.capability": netRaw, "user.note": "a\x00b", "trusted.local": "left out"}
	for name, value := range attributes {
		must(t, unix.Setxattr("root/bin/ping", name, []byte(value), 0))
	}
	must(t, unix.Mknod("root/socket", unix.S_IFSOCK, 0))
	var layer bytes.Buffer
	must(t, PackRoot(&layer, "link"))
	must(t, os.Remove("root/socket"))

	extract := exec.Command("tar", "-xpC", "copy", "--numeric-owner", "--xattrs", "--xattrs-include=*")
	extract.Stdin = &layer
	must(t, extract.Run())
	t.Chdir("root")
	want := tree(t, ".")
	t.Chdir("../copy")
	if diff := cmp.Diff(want, tree(t, ".")); diff != "" {
		t.Error(diff)
	}
	var ping, ping6, null unix.Stat_t
	must(t, unix.Stat("bin/ping", &ping))
	must(t, unix.Stat("bin/ping6", &ping6))
	must(t, unix.Stat("null", &null))
	if ping.Ino != ping6.Ino || null.Rdev != unix.Mkdev(1, 3) {
		t.Errorf("the hard links are inodes %d and %d, and the device is %#x", ping.Ino, ping6.Ino, null.Rdev)
	}
	attributes["trusted.local"] = ""
	for name, want := range attributes {
		value := make([]byte, 64)
		size, _ := unix.Getxattr("bin/ping", name, value)
		if got := string(value[:max(size, 0)]); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
