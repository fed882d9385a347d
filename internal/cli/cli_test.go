package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostler/hostler/client"
)

// redirect puts a file in the place of a standard one, until the test ends.
func redirect(t *testing.T, standard **os.File, file *os.File) {
	former := *standard
	*standard = file
	t.Cleanup(func() { *standard = former })
}

// capture returns a function that reads what has been written to a standard file.
func capture(t *testing.T, standard **os.File) func() string {
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	redirect(t, standard, file)
	return func() string { return contentOf(t, file.Name()) }
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// hostler runs a command that finds no cluster, checks its status and its standard error, and returns its standard output.
func hostler(t *testing.T, line string, status int, says string) string {
	t.Helper()
	t.Setenv(client.ConfigVariable, filepath.Join(t.TempDir(), "none.json"))
	stdout, stderr := capture(t, &os.Stdout), capture(t, &os.Stderr)
	if got := Main(strings.Fields(line)); got != status || !strings.Contains(stderr(), says) {
		t.Errorf("hostler %s exits %d with %q, want %d with %q", line, got, stderr(), status, says)
	}
	return stdout()
}

func TestBadInputSaysWhatToDo(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, says := range map[string]string{
		"logs --tail -5 shop":      "leave it out for all",
		"join abc":                 "`hostler up --join TOKEN`",
		"scale shop/web":           "N is missing",
		"lease release lease-1":    "`hostler release LEASE`",
		"help nodes":               `did you mean "node"?`,
		"help node list":           `did you mean "ls"?`,
		"image delete a":           `did you mean "rm"?`,
		"node":                     "Commands:",
		"render":                   "hostler init",
		"render -f none.yaml":      "no such file or directory; check the path",
		"scale a/b 1 --timeout 0s": "above zero",
		"lease a/b --ttl 0s":       "30d\nusage:",
		"exec a/b ls -l":           "put -- before the command",
		"init Shop":                `try "shop"`,
		"init -f shop.json":        "ends in .yaml",
	} {
		if data := hostler(t, line, statusBadInput, says); data != "" {
			t.Errorf("hostler %s prints %q as data", line, data)
		}
	}
}

func TestHelpIsData(t *testing.T) {
	for _, line := range []string{"help node drain", "node drain --help"} {
		if help := hostler(t, line, 0, ""); !strings.Contains(help, "Examples:\n  hostler node drain n2") || !strings.Contains(help, "(default 10m)") {
			t.Errorf("hostler %s prints %s", line, help)
		}
	}
}

func TestAnEmptyListIsAnArray(t *testing.T) {
	stdout := capture(t, &os.Stdout)
	if err := showTable[string](&app{format: formatJSON}, nil, "NAME", nil); err != nil || stdout() != "[]\n" {
		t.Errorf("got %q and %v", stdout(), err)
	}
}
