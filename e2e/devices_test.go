//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// The GPUs are root's private nodes for /dev/fuse and /dev/loop-control, which a container may not open
// by default and which do nothing on being opened. They are listed as nvidia-ctk lists real ones.
const gpuSpec = `cdiVersion: 0.6.0
kind: example.com/gpu
containerEdits:
  env: [DRIVER=7]
  mounts: [{hostPath: DIR/smi, containerPath: /bin/smi, options: [bind, ro]}]
  hooks:
    - {hookName: createRuntime, path: /bin/sh, args: [sh, -c, echo created >>DIR/journal]}
    - {hookName: poststop, path: /bin/sh, args: [sh, -c, echo stopped >>DIR/journal]}
devices:
  - {name: "0", annotations: {hostler.dev/model: small}, containerEdits: {deviceNodes: [{path: /dev/gpu0, hostPath: DIR/gpu0}]}}
  - {name: "1", annotations: {hostler.dev/model: large}, containerEdits: {deviceNodes: [{path: /dev/gpu1, hostPath: DIR/gpu1}]}}
  - {name: GPU-aaaa, containerEdits: {deviceNodes: [{path: /dev/gpu0, hostPath: DIR/gpu0}]}}
  - {name: all, containerEdits: {deviceNodes: [{path: /dev/gpu0, hostPath: DIR/gpu0}, {path: /dev/gpu1, hostPath: DIR/gpu1}]}}
`

const fpgaSpec = `{"cdiVersion": "0.6.0", "kind": "example.com/fpga",
	"devices": [{"name": "a", "containerEdits": {"env": ["FPGA=a"], "deviceNodes": [{"path": "/dev/fpga", "hostPath": "/dev/zero"}]}}]}`

// startWithDevices returns a node with two GPUs and an FPGA, and the directory that has their specs and nodes.
func startWithDevices(t *testing.T) (*lab.Node, string) {
	node, dir := lab.NewHost(t).NewNode(), t.TempDir()
	node.Shell(`cd "$1"; mknod -m 600 gpu0 c 10 229; mknod -m 600 gpu1 c 10 237; printf '#!/bin/sh\necho smi $HOSTLER_DEVICES' >smi; chmod 755 smi
		echo "$2" >gpu.yaml; echo "$3" >fpga.json; echo 'kind: [' >broken.yaml`, dir, strings.ReplaceAll(gpuSpec, "DIR", dir), fpgaSpec)
	node.Flags = []string{"--name", "n1", "--cdi-dir", dir}
	return node.Up().ImportBusybox(), dir
}

func TestANodeReportsEachDeviceOnce(t *testing.T) {
	t.Parallel()
	node, dir := startWithDevices(t)
	var devices []string
	for _, device := range node.Members()["n1"].Devices {
		devices = append(devices, fmt.Sprint(device.Name, " ", device.Kind, " ", device.Model))
	}
	equal(t, "the devices", devices, []string{"example.com/fpga=a example.com/fpga ", "example.com/gpu=0 gpu small", "example.com/gpu=1 gpu large"})
	lab.Contains(t, node.Must("doctor", "--data-dir", node.Dir, "--cdi-dir", dir), "3 in the CDI specs of "+dir+"; repair or remove "+dir+"/broken.yaml")
}

func TestAnInstanceGetsExactlyItsDevices(t *testing.T) {
	t.Parallel()
	node, dir := startWithDevices(t)
	node.Apply(`
		name: ml
		services:
			whole: {<<: *idle, gpu: 1, gpu_model: large, user: "1000", devices: [{kind: example.com/fpga}]}
			part: {<<: *idle, gpu: 0.25, gpu_model: small, entrypoint: [smi], command: [], restart: never}
			host: {kind: process, command: [sleep, infinity], cpu: 0.001, gpu: 0.25, gpu_model: small}
			root: {<<: *idle, gpu: 0.5, gpu_model: small}
			none: *idle`)
	var granted []string
	for _, grant := range node.Instances()["ml/whole-0"].Devices {
		granted = append(granted, fmt.Sprint(grant.Name, " ", grant.Milli))
	}
	equal(t, "the grants", slices.Sorted(slices.Values(granted)), []string{"example.com/fpga=a 1000", "example.com/gpu=1 1000"})
	equal(t, "what a user has", node.Sh("ml/whole", `true <>/dev/gpu1 && echo $(id -u) /dev/gpu* /dev/fpga* $DRIVER $FPGA $HOSTLER_GPU_SHARE`), "1000 /dev/gpu1 /dev/fpga 7 a")
	equal(t, "what a process has", node.Sh("ml/host", `echo $DRIVER $HOSTLER_DEVICES $HOSTLER_GPU_SHARE`), "7 example.com/gpu=0 0.25")
	equal(t, "what the rest have", node.Sh("ml/none", `echo /dev/gpu* $DRIVER $HOSTLER_DEVICES`), "/dev/gpu*")
	const open = `mknod /dev/mine c 10 229; mknod /dev/other c 10 237; for name in mine other; do if (: <>/dev/$name); then echo $name; fi; done`
	equal(t, "what the cgroup lets root open", node.Sh("ml/root", open), "mine")

	node.Await("ml/part-0", func(i api.Instance) bool { return i.State == api.StateSucceeded })
	lab.Contains(t, node.Must("logs", "ml/part"), "smi example.com/gpu=0")
	hooks := func() []int {
		journal := readFile(t, filepath.Join(dir, "journal"))
		return []int{strings.Count(journal, "created"), strings.Count(journal, "stopped")}
	}
	equal(t, "the hooks that ran for the starts and the one end", hooks(), []int{3, 1})
	node.Must("destroy", "ml")
	equal(t, "the hooks that ran in all", hooks(), []int{3, 3})
}

func TestAnInstanceWhoseDeviceHasGoneSaysSo(t *testing.T) {
	t.Parallel()
	node, dir := startWithDevices(t)
	node.Apply("name: ml\nservices: {train: {<<: *idle, gpu: 1, gpu_model: small}}")
	lab.Check(t, os.Remove(filepath.Join(dir, "gpu0")))
	node.Must("restart", "--detach", "ml/train")
	node.Await("ml/train-0", func(i api.Instance) bool {
		return strings.Contains(i.Reason, "cannot start: the device example.com/gpu=0 has gone from the node")
	})
}

func TestUpChecksLabelsAndThePartition(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode()
	for flag, want := range map[string]string{
		"--label=rack=": "has no value", "--label=arch=arm64": "of itself", "--label=disk=ssd|nvme": "not the value of a label",
		"--partition=Big One": "--partition: ", "--cdi-dir=": "--cdi-dir is empty",
	} {
		node.Run("up", "--data-dir", node.Dir, flag).Want(2, want)
	}
}
