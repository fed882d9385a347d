//go:build linux

package device

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hostler/hostler/api"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// specOf takes devices as "NAME NODE...". Every node is /dev/null on the host.
func specOf(kind string, devices ...string) string {
	text := "cdiVersion: 0.6.0\nkind: " + kind + "\ndevices:\n"
	for _, device := range devices {
		words := strings.Fields(device)
		text += fmt.Sprintf("- name: %q\n  containerEdits:\n    env: [A=b]\n    deviceNodes:\n", words[0])
		for _, path := range words[1:] {
			text += "    - {path: /dev/" + path + ", hostPath: /dev/null}\n"
		}
	}
	return text
}

func catalogOf(t *testing.T, files ...string) Catalog {
	dir := t.TempDir()
	for i, content := range files {
		write(t, filepath.Join(dir, fmt.Sprint(i, ".yaml")), content)
	}
	return Read([]string{filepath.Join(dir, "absent"), dir})
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestEachPhysicalDeviceIsCountedOnce(t *testing.T) {
	for title, c := range map[string]struct {
		files []string
		want  string
	}{
		"index, UUID and all": {
			[]string{specOf("n.com/gpu", "GPU-b nvidia1", "0 nvidia0 card0", "1 nvidia1", "GPU-a card0 nvidia0", "all nvidia0 card0 nvidia1")}, "n.com/gpu=0 n.com/gpu=1",
		},
		"one GPU":           {[]string{specOf("n.com/gpu", "all nvidia0", "GPU-a nvidia0")}, "n.com/gpu=GPU-a"},
		"nothing but all":   {[]string{specOf("n.com/gpu", "all dxg"), specOf("a.com/gpu", "0 card0")}, "a.com/gpu=0 n.com/gpu=all"},
		"a node in common":  {[]string{specOf("a.com/gpu", "0 kfd card0", "1 kfd card1", "pair kfd card0 card1")}, "a.com/gpu=0 a.com/gpu=1"},
		"two specs for one": {[]string{specOf("n.com/gpu", "0 nvidia0"), specOf("k8s.n.com/gpu", "GPU-a nvidia0", "all nvidia0 ctl")}, "n.com/gpu=0"},
		"no nodes":          {[]string{specOf("e.com/seat", "a", "b", "all")}, "e.com/seat=a e.com/seat=b"},
		"MIG": {
			[]string{specOf("n.com/gpu", "0 nvidia0", "0:0 nvidia0 nvidia-caps/1", "0:1 nvidia0 nvidia-caps/2", "MIG-a nvidia0 nvidia-caps/1", "1 nvidia1",
				"all nvidia0 nvidia1 nvidia-caps/1 nvidia-caps/2")}, "n.com/gpu=0:0 n.com/gpu=0:1 n.com/gpu=1",
		},
	} {
		t.Run(title, func(t *testing.T) {
			devices, faults := catalogOf(t, c.files...).Survey()
			var names []string
			for _, device := range devices {
				names = append(names, device.Name)
			}
			same(t, strings.Join(names, " "), c.want)
			same(t, faults, nil)
		})
	}
}

func TestKindsAndModels(t *testing.T) {
	dir, usual := t.TempDir(), nvidiaDescriptions
	nvidiaDescriptions = dir + "/*"
	t.Cleanup(func() { nvidiaDescriptions = usual })
	write(t, dir+"/a", "Model: \t\t NVIDIA A100\nBus Location: \t 0000:07:00.0\nDevice Minor: \t 1\n")
	write(t, dir+"/b", "Model: \t\t Tesla T4\nDevice Minor: \t 0\n")
	fpgas := strings.Replace(specOf("e.com/fpga", "a a", "b b"), `"b"`, "b\n  annotations: {hostler.dev/model: large}", 1) + "annotations: {hostler.dev/model: small}\n"
	devices, _ := catalogOf(t, fpgas, specOf("n.com/gpu", "0 nvidia0", "1:0 nvidia1 nvidia-caps/1", "2 nvidia2")).Survey()
	same(t, devices, []api.Device{
		{Name: "e.com/fpga=a", Kind: "e.com/fpga", Model: "small"},
		{Name: "e.com/fpga=b", Kind: "e.com/fpga", Model: "large"},
		{Name: "n.com/gpu=0", Kind: "gpu", Model: "Tesla T4"},
		{Name: "n.com/gpu=1:0", Kind: "gpu", Model: "NVIDIA A100 MIG"},
		{Name: "n.com/gpu=2", Kind: "gpu"},
	})
}

func TestWhatIsBrokenIsNamedAndHidesNothingElse(t *testing.T) {
	c := catalogOf(t, "kind: [", "", strings.Replace(specOf("n.com/gpu", "0 a", "1 b"), "/dev/null", "/dev/absent", 1))
	devices, faults := c.Survey()
	same(t, devices, []api.Device{{Name: "n.com/gpu=1", Kind: "gpu"}})
	if len(faults) != 3 || !strings.Contains(faults[0], "0.yaml: ") || !strings.Contains(faults[1], "1.yaml: ") || !strings.Contains(faults[2], "/dev/absent") {
		t.Errorf("the faults are %q", faults)
	}
	for name, want := range map[string]string{"n.com/gpu=0": "n.com/gpu=0 has gone", "n.com/gpu=7": "has the device n.com/gpu=7 any more"} {
		if _, err := c.Grant([]api.Grant{{Name: name, Milli: 1000}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("granting %s: %v", name, err)
		}
	}
}

func TestAContainerGetsExactlyItsGrants(t *testing.T) {
	const common = "containerEdits: {hooks: [{hookName: createContainer, path: /bin/true}], mounts: [{hostPath: /bin/true, containerPath: /bin/smi}]}\n"
	c := catalogOf(t, specOf("n.com/gpu", "0 gpu0", "1 gpu1")+common, specOf("e.com/fpga", "a a", "b b", "c c")+common)
	edits, err := c.Grant([]api.Grant{{Name: "n.com/gpu=1", Milli: 250}, {Name: "e.com/fpga=a", Milli: 1000}, {Name: "e.com/fpga=c", Milli: 500}})
	config := &specs.Spec{Process: &specs.Process{Env: []string{"A=image"}, User: specs.User{UID: 7}}}
	if err == nil {
		err = edits.Apply(config)
	}
	if err != nil {
		t.Fatal(err)
	}
	var nodes []string
	for _, device := range config.Linux.Devices {
		nodes = append(nodes, fmt.Sprint(device.Path, " of ", *device.UID))
	}
	same(t, nodes, []string{"/dev/gpu1 of 7", "/dev/a of 7", "/dev/c of 7"})
	same(t, config.Process.Env, []string{"A=b", "HOSTLER_GPU_SHARE=0.25", "HOSTLER_DEVICES=n.com/gpu=1,e.com/fpga=a,e.com/fpga=c"})
	same(t, []int{len(config.Linux.Resources.Devices), len(config.Hooks.CreateContainer), len(config.Mounts)}, []int{3, 2, 1})
}
