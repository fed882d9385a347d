//go:build linux

package tarcopy

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// enter changes to a new directory, and fills it by a shell script.
func enter(t *testing.T, script string) {
	t.Helper()
	t.Chdir(t.TempDir())
	if output, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// tree describes all that is under dir.
func tree(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	must(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(name)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(name)
			content = string(data)
		}
		stat := info.Sys().(*syscall.Stat_t)
		all[name] = fmt.Sprintf("%v %d:%d %s", info.Mode(), stat.Uid, stat.Gid, content)
		return nil
	}))
	return all
}

func packed(t *testing.T, source string) *bytes.Buffer {
	t.Helper()
	var stream bytes.Buffer
	must(t, Pack(&stream, source))
	return &stream
}

func TestCopyEqualsCp(t *testing.T) {
	const fixture = `
		mkdir -p from/dir/sub/empty to/empty to/full/dir/sub to/clash/file to/deep/er
		echo file >from/file; echo a >from/dir/a; echo b >"from/dir/sub/b é"; chmod 640 from/dir/a; chmod 750 from/dir/sub from/dir/sub/b*
		ln -s a from/dir/near; ln -s /nowhere from/dir/far; ln -s dir from/dirlink; ln -s file from/filelink; ln -s dir/sub from/sublink
		for old in to/old to/full/file to/full/dir/a to/full/dir/kept to/clash/dir; do echo old >$old; chmod 600 $old; done
		ln -s empty to/dirlink; ln -s old to/filelink; ln -s deep/er to/deeplink`
	for _, source := range []string{"file", "filelink", "dir", "dir/", "dir/.", "dirlink", "sublink/.."} {
		for _, destination := range []string{
			"new", "new/", "new/.", "no/new", "old", "old/", "empty", "empty/", "empty/.", "full", "clash", "dirlink", "filelink", "deeplink/..", "deeplink/../new",
		} {
			t.Run(source+" to "+destination, func(t *testing.T) {
				enter(t, fixture)
				refusal, cpErr := exec.Command("cp", "-rH", "from/"+source, "to/"+destination).CombinedOutput()
				want := tree(t, ".")
				enter(t, fixture)
				if err := Unpack(packed(t, "from/"+source), "to/"+destination, nil); (err == nil) != (cpErr == nil) {
					t.Errorf("got %v, and cp says %q", err, refusal)
				}
				if diff := cmp.Diff(want, tree(t, ".")); diff != "" {
					t.Errorf("-cp +ours:\n%s", diff)
				}
			})
		}
	}
}

func TestTheOwnerGetsOnlyWhatIsMade(t *testing.T) {
	enter(t, "umask 22; mkdir -p dir/sub to; printf x >dir/file; chmod 4755 dir/file; ln -s file dir/link; mkfifo dir/pipe")
	must(t, Unpack(packed(t, "dir"), "to", &Owner{UID: 7, GID: 8}))
	if diff := cmp.Diff(map[string]string{
		"to": "drwxr-xr-x 0:0 ", "to/dir": "drwxr-xr-x 7:8 ", "to/dir/sub": "drwxr-xr-x 7:8 ",
		"to/dir/file": "-rwxr-xr-x 7:8 x", "to/dir/link": "Lrwxrwxrwx 7:8 file",
	}, tree(t, "to")); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyAnUploadMakesAReplacedFileExecutable(t *testing.T) {
	enter(t, "mkdir to; echo new >run; chmod 755 run; for old in to/up to/down; do echo old >$old; chmod 640 $old; done")
	must(t, Unpack(packed(t, "run"), "to/up", nil))
	must(t, Receive(packed(t, "run"), "/run", "to/down"))
	if got := tree(t, "to"); !strings.HasPrefix(got["to/up"], "-rwxr-x--- ") || !strings.HasPrefix(got["to/down"], "-rw-r----- ") {
		t.Errorf("the files are %q", got)
	}
}

func TestAFailedCopyNamesItsCauseAndChangesNothing(t *testing.T) {
	enter(t, "mkdir -p dir to/file; seq 1000 >file; echo old >old; mkfifo pipe")
	before := tree(t, ".")
	cut := packed(t, "file")
	cut.Truncate(2000)
	two, err := exec.Command("tar", "-c", "file", "old").Output()
	if err != nil {
		t.Fatal(err)
	}
	missing := Unpack(packed(t, "file"), "new/", nil)
	for want, err := range map[string]error{
		"stat absent: no such file":                      Pack(new(bytes.Buffer), "absent"),
		"pipe is neither a regular file nor a directory": Pack(new(bytes.Buffer), "pipe"),
		"copy into new/: no such file or directory":      missing,
		"old exists and is not a directory":              Unpack(packed(t, "dir"), "old", nil),
		"to/file exists and is not a regular file":       Unpack(packed(t, "file"), "to", nil),
		`holds "file" instead of "other"`:                Receive(packed(t, "file"), "/other", "to"),
		"the destination is empty":                       Unpack(packed(t, "file"), "", nil),
		`the archive also holds "old"`:                   Unpack(bytes.NewReader(two), "new", nil),
		"the archive is empty":                           Unpack(new(bytes.Buffer), "new", nil),
		"this is no tar archive":                         Unpack(strings.NewReader("\x1f\x8b"), "new", nil),
		"write old: unexpected EOF":                      Unpack(cut, "old", nil),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if !errors.Is(missing, fs.ErrNotExist) {
		t.Errorf("%v is not fs.ErrNotExist", missing)
	}
	if diff := cmp.Diff(before, tree(t, ".")); diff != "" {
		t.Error(diff)
	}
}
