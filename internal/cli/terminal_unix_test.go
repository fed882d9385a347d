//go:build unix

package cli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/spf13/cobra"

	"github.com/hostler/hostler/client"
)

// onTerminal makes one the standard input and error, with some text typed. The function closes it, and returns what it has shown.
func onTerminal(t *testing.T, typed string) (screen func() string) {
	terminal, device, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = terminal.Close(), device.Close() })
	if err := pty.Setsize(terminal, &pty.Winsize{Rows: 24, Cols: 80}); err != nil {
		t.Fatal(err)
	}
	if _, err := terminal.WriteString(typed); err != nil {
		t.Fatal(err)
	}
	redirect(t, &os.Stdin, device)
	redirect(t, &os.Stderr, device)
	return func() string {
		_ = device.Close()
		shown, _ := io.ReadAll(terminal) // Linux ends it with an error
		return strings.ReplaceAll(string(shown), "\r", "")
	}
}

func TestProgressIsRedrawnOnlyWhereItCanBe(t *testing.T) {
	progress := func() {
		b := newBoard()
		b.update([]string{"one"}, false)
		b.update([]string{"one"}, false)
		b.update([]string{"two"}, true)
	}
	for name, want := range map[string]string{"xterm": "one\n\x1b[1A\x1b[Jtwo\n", "dumb": "two\n"} {
		t.Setenv("TERM", name)
		screen := onTerminal(t, "")
		progress()
		if got := screen(); !strings.HasSuffix(got, want) || name == "dumb" && strings.Contains(got, "\x1b") || strings.Count(got, "one") > 1 {
			t.Errorf("a terminal of the type %s shows %q, want %q", name, got, want)
		}
	}
	t.Setenv("TERM", "xterm")
	log := capture(t, &os.Stderr)
	if progress(); strings.TrimPrefix(log(), "one\n") != "two\n" {
		t.Errorf("a file gets %q", log())
	}
}

func TestOnlyALongTransferIsShown(t *testing.T) {
	m := &meter{verb: "sent", total: 4 << 20, began: time.Now().Add(time.Hour)}
	if _, _ = m.Write(make([]byte, 1<<20)); m.lines() != nil {
		t.Errorf("a brief one shows %q", m.lines())
	}
	if m.began = time.Now().Add(-briefTransfer); strings.Join(m.lines(), "") != "sent 1Mi of 4Mi" {
		t.Errorf("a long one shows %q", m.lines())
	}
}

func TestOnlyATerminalIsAskedBeforeADeletion(t *testing.T) {
	command := &cobra.Command{}
	mustAsk := yesFlag(command)
	onTerminal(t, "y\nyes\n")
	if !mustAsk() || confirmDeletion("it") == nil || confirmDeletion("it") != nil {
		t.Error("a terminal must be asked, and answer yes in full")
	}
	if err := command.ParseFlags([]string{"-y"}); err != nil || mustAsk() {
		t.Errorf("-y is asked: %v", err)
	}
	if capture(t, &os.Stderr); yesFlag(&cobra.Command{})() {
		t.Error("a script is asked")
	}
}

func TestDestroyAsksBeforeItDeletesVolumes(t *testing.T) {
	t.Setenv(client.ConfigVariable, filepath.Join(t.TempDir(), "absent.json"))
	command := new(app).destroy()
	command.SetArgs([]string{"shop", "--volumes"})
	screen := onTerminal(t, "no\n")
	err := command.Execute()
	if shown := screen(); err == nil || !strings.Contains(err.Error(), "nothing was changed") || !strings.Contains(shown, "This deletes shop with the data of its volumes") {
		t.Errorf("it shows %q, and ends with %v", shown, err)
	}
}
