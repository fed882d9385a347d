package blueprint_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

func TestFilesForAGuestReadAlike(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"
	readSaved := func(t *testing.T, save func(string) string) (api.Blueprint, error) {
		dir := t.TempDir()
		for name, text := range map[string]string{"data": "#cloud-config\nfqdn: é\n", "keys": "# Ours.\n" + key + " a\n\n" + key + " b\n", "script": "#!/bin/bash\necho é\n"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(save(text)), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		const text = "{name: lab, images: {base: {from: x, script: {path: script}}}, services: {db: {kind: vm, image: x, user_data: {path: data}, ssh_keys: {path: keys}}}}"
		return blueprint.Read(strings.NewReader(text), "lab.yaml", dir)
	}
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, bom).NewEncoder().String(crlf(text))
			return encoded
		}
	}
	clean, err := readSaved(t, strings.Clone)
	if keys := clean.Services["db"].SSHKeys; err != nil || !cmp.Equal(keys, []string{key + " a", key + " b"}) {
		t.Fatalf("got the keys %q, %v", keys, err)
	}
	for name, save := range map[string]func(string) string{
		"BOM": func(text string) string { return "\ufeff" + text }, "CRLF": crlf,
		"UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
	} {
		if got, err := readSaved(t, save); err != nil || !cmp.Equal(clean, got) {
			t.Errorf("%s: %v\n%s", name, err, cmp.Diff(clean, got))
		}
	}
	if _, err := readSaved(t, utf16(unicode.LittleEndian, unicode.IgnoreBOM)); strings.Count(fmt.Sprint(err), "0x00 is not text") != 3 || strings.Count(fmt.Sprint(err), "\n") != 2 {
		t.Errorf("UTF-16 without a byte order mark gives:\n%v", err)
	}
	latin, err := readSaved(t, strings.NewReplacer("é", "\xe9", "\n", "\r\n").Replace)
	if build := latin.Images["base"]; err != nil || string(build.Script.Content()) != "#!/bin/bash\necho \xe9\n" || build.Workload().Command[0] != "/bin/bash" {
		t.Errorf("Latin-1 gives %+v, %v", build, err)
	}
}

func TestCompressedUserDataIsLeftAlone(t *testing.T) {
	b := mustRead(t, "{name: lab, services: {db: {kind: vm, image: x, user_data: {base64: H4sADQo=}}}}")
	if got := string(b.Services["db"].UserData.Content()); got != "\x1f\x8b\x00\r\n" {
		t.Errorf("got %q", got)
	}
}
