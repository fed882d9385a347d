package blueprint

import (
	"bytes"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

// machineKeys reads what only a VM has.
func machineKeys(m *api.Machine) keys {
	return keys{
		"disks":     func(v *value) { m.Disks = mapOf(v, "a size for each name, like {data: 20Gi}", (*value).size) },
		"firmware":  func(v *value) { m.Firmware = api.Firmware(strings.ToLower(v.text())) },
		"user_data": func(v *value) { m.UserData = new(v.script()) },
		"ssh_keys":  func(v *value) { m.SSHKeys = slices.Concat(listOf(v, (*value).publicKeys)...) },
		"agent":     func(v *value) { m.Agent = new(v.boolean()) },
		"console": func(v *value) {
			m.Console = mapOf(v, "a pattern for each name, like {up: database is ready}", (*value).text)
		},
		"accelerated": func(v *value) { m.Accelerated = v.boolean() },
		"disposable":  func(v *value) { m.Disposable = v.boolean() },
		"clone":       func(v *value) { m.Clone = new(v.boolean()) },
	}
}

// endingKeys reads what the VMs of jobs and pools have in another way than a service's.
func endingKeys(m *api.Machine) keys {
	return keys{"disposable": func(v *value) {
		if m.Disposable = v.boolean(); !m.Disposable && !v.unread {
			v.fail("the VMs of jobs and pools are always disposable; use a service, or keep a disk with `hostler vm snapshot`")
		}
	}}
}

// script reads text that a guest acts on, given in place or as a file. What Windows adds to it would make the guest ignore it, or fail.
func (v *value) script() (f api.File) {
	if v.node.Kind == yaml.MappingNode {
		f = v.file()
	} else {
		f.Text = v.text()
	}
	if bytes.HasPrefix(f.Base64, []byte("\x1f\x8b")) {
		return f // cloud-init takes gzip
	}
	text := withoutBOM(f.Content())
	if bytes.IndexByte(text, 0) >= 0 {
		v.fail("the byte 0x00 is not text; save the file as UTF-8, or as UTF-16 with a byte order mark")
	}
	return FileOf(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
}

// publicKeys reads a key, or a file of them. It checks them here, where a fault still has its position.
func (v *value) publicKeys() (keys []string) {
	content := v.script().Content()
	if v.partial || v.unread || slices.ContainsFunc([]string{"path", "text", "base64"}, func(source string) bool { return v.lost([]string{source}) }) {
		return nil
	}
	for line := range strings.Lines(string(content)) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := api.CheckPublicKey(line); err != nil {
			v.fail("%v", err)
			return nil
		}
		keys = append(keys, line)
	}
	if keys == nil {
		v.fail("it holds no key; give one, or remove it")
	}
	return keys
}

// withChecksum adds a checksum to the URL that an image is named by.
func (v *value) withChecksum(image string) string {
	sum := v.children["checksum"]
	if sum == nil || sum.unread {
		return image
	}
	text := strings.ToLower(strings.TrimSpace(sum.node.Value))
	digits := text[strings.LastIndexAny(text, ":=")+1:]
	algorithm := map[int]string{64: "sha256", 128: "sha512"}[len(digits)]
	switch {
	case !strings.Contains(image, "://"):
		sum.failOn(sum.key, "a checksum goes with an image that is a URL; pin another as NAME@sha256:…")
	case strings.Contains(image, "#"):
		sum.failOn(sum.key, "the URL has a checksum already; keep one of them")
	case algorithm == "" || strings.Trim(digits, "0123456789abcdef") != "" || text != digits && !strings.HasPrefix(text, algorithm):
		sum.fail("found %.20q; expected the hexadecimal digits of a SHA-256 or a SHA-512, like sha256:9f86d0…", text)
	default:
		return image + "#" + algorithm + "=" + digits
	}
	return image
}

func (v *value) build() (b api.Build) {
	v.object("a build, like {from: debian-12, script: {path: ./setup.sh}}", keys{
		"from":      func(v *value) { b.From = v.text() },
		"checksum":  func(v *value) { v.text() },
		"script":    func(v *value) { b.Script = v.script() },
		"schedule":  func(v *value) { b.Schedule = v.text() },
		"timezone":  func(v *value) { b.Timezone = v.text() },
		"keep":      func(v *value) { b.Keep = positive(v, v.integer()) },
		"cpu":       func(v *value) { b.CPU = positive(v, v.cores()) },
		"memory":    func(v *value) { b.Memory = positive(v, v.size()) },
		"disk":      func(v *value) { b.Disk = v.size() },
		"firmware":  func(v *value) { b.Firmware = api.Firmware(strings.ToLower(v.text())) },
		"env":       func(v *value) { b.Env = v.env(nil) },
		"files":     func(v *value) { b.Files = v.files() },
		"networks":  func(v *value) { b.Networks = v.texts() },
		"partition": func(v *value) { b.Partition = v.text() },
		"on":        func(v *value) { b.On = v.selector() },
		"timeout":   func(v *value) { b.Timeout = positive(v, v.duration()) },
	})
	b.From = v.withChecksum(b.From)
	return b
}
