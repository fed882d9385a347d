//go:build linux

package logs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
)

func TestATornRecordIsDropped(t *testing.T) {
	const whole = "1 o F one\n"
	for name, torn := range map[string]string{"stamp": "17", "header": "17 o", "text": "17 o F paid 10", "zeros": strings.Repeat("\x00", 5*maxRecord)} {
		t.Run(name, func(t *testing.T) {
			dir, w := newLog(t, 1<<20)
			must(t, os.WriteFile(segmentPath(dir, 0), []byte(whole+torn), 0o600))
			if got := text(drain(t, readerAt(t, dir, 1))); got != "one\n" {
				t.Errorf("tail 1 is %q", got)
			}
			// The repair comes while this reader is busy, and has seen the torn record.
			var lines []api.LogLine
			slow := readerAt(t, dir, -1)
			must(t, slow.Drain(func(line api.LogLine) error {
				if lines = append(lines, line); len(lines) > 1 {
					return nil
				}
				return w.Write(Stdout, []byte("two\n"))
			}))
			if got := text(append(lines, drain(t, slow)...)); got != "one\ntwo\n" || kept(t, dir) != got {
				t.Errorf("a follower read %.40q, and the log holds %.40q", got, kept(t, dir))
			}
		})
	}
}

func TestAFullDiskLosesOnlyWhatDoesNotFit(t *testing.T) {
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	w := NewWriter(dir, 10<<20)
	defer w.Close()
	filler := filepath.Join(dir, "filler")
	must(t, os.WriteFile(filler, make([]byte, 128<<10), 0o600))
	const line = "a line of output\n"
	follower := readerAt(t, dir, -1)
	for range 2 {
		if err := w.Write(Stdout, []byte(strings.Repeat(line, 10_000))); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("a write to a full disk: %v", err)
		}
	}
	before := text(drain(t, follower))
	if before == "" || strings.ReplaceAll(before, line, "") != "" {
		t.Errorf("the full log should hold whole lines, and ends %q", before[max(len(before)-40, 0):])
	}
	must(t, os.Remove(filler))
	must(t, w.Write(Stdout, []byte("room again\n")))
	if after := text(drain(t, follower)); after != "room again\n" || kept(t, dir) != before+after {
		t.Errorf("once there is room, a follower reads %q", after)
	}
}
