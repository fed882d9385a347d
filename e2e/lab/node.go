//go:build linux

package lab

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/agent"
	"github.com/hostler/hostler/internal/cgroup"
)

// A Node is a data directory on a host. It is taken down when the test ends.
type Node struct {
	*Host
	Dir string
	// Binary is the hostler that it runs, and Env what that gets besides the test's own variables.
	Binary string
	Env    []string
	// Name is set for a node of a Cluster, and Flags is what each `hostler up` gets.
	Name  string
	Flags []string
	// TriesKVM has it probe KVM, which can take a second, and use that if it works.
	TriesKVM bool
	// Daemon is the latest `hostler up`.
	Daemon *Process
	// made is the data directory that it was given, though a test may point Dir elsewhere. The race detector reports beside it.
	made string
	// config stands in for admin.json.
	config string
}

// SmallGuest is the directory in the cache that scripts/small-guest makes.
const SmallGuest = "small-guest-1"

// NewNode returns a node that has not been started.
func (h *Host) NewNode() *Node {
	// A path that needs quoting, and is too long for a socket's address.
	n := &Node{Host: h, Binary: Binary, Dir: filepath.Join(h.t.TempDir(), "data: "+strings.Repeat("-", 60))}
	n.made = n.Dir
	h.t.Cleanup(func() {
		if h.t.Failed() && n.Daemon != nil {
			h.t.Logf("hostler up %s said:\n%s", n.Name, &n.Daemon.Stderr)
		}
		// Nothing here needs a gentle stop.
		if err := n.Cgroup().Destroy(); err != nil {
			h.t.Error(err)
		}
		n.reportRaces()
		// A health check's runc is the child of `hostler up`, and may write here for a moment after that was killed.
		Eventually(h.t, func() error { return os.RemoveAll(n.made) })
	})
	return n
}

// StartNode returns a running node on a host of its own, with busybox imported under that name.
func StartNode(t testing.TB) *Node {
	t.Helper()
	return NewHost(t).NewNode().Up().ImportBusybox()
}

// Cgroup returns the group that holds all the node's processes but `hostler up`.
func (n *Node) Cgroup() cgroup.Group { return cgroup.Group("/hostler-" + agent.Key(n.Dir)) }

// Hostler returns a command that runs the binary as the node's admin.
func (n *Node) Hostler(args ...string) *exec.Cmd {
	command := n.Command(n.binaryFor(args), args...)
	command.Env = slices.Concat(os.Environ(), []string{n.raceOptions(), "HOSTLER_CONFIG=" + n.ConfigPath(), "XDG_CACHE_HOME=" + filepath.Dir(n.Dir)}, n.Env)
	return command
}

// ConfigPath returns the path of admin.json, or of the configuration that As or With has made.
func (n *Node) ConfigPath() string { return cmp.Or(n.config, filepath.Join(n.Dir, "admin.json")) }

// Client returns a Go client that connects from the node's network, as its admin.
func (n *Node) Client() *client.Client {
	n.t.Helper()
	config, err := client.ReadConfig(n.ConfigPath())
	Check(n.t, err)
	config.Dial, config.Memory = n.Net().Dial, ""
	c, err := client.New(config)
	Check(n.t, err)
	n.t.Cleanup(c.Close)
	return c
}

// Begin starts the binary.
func (n *Node) Begin(args ...string) *Process {
	n.t.Helper()
	return Start(n.t, n.Hostler(args...))
}

// Run runs the binary to its end.
func (n *Node) Run(args ...string) Result {
	n.t.Helper()
	return n.Begin(args...).Wait()
}

// Must runs the binary, which must succeed, and returns its standard output.
func (n *Node) Must(args ...string) string {
	n.t.Helper()
	return n.Run(args...).Want(0).Stdout
}

// JSON runs the binary with -o json, and decodes its output.
func JSON[T any](n *Node, args ...string) (value T) {
	n.t.Helper()
	Check(n.t, json.Unmarshal([]byte(n.Must(append([]string{"-o", "json"}, args...)...)), &value))
	return value
}

// Up starts `hostler up`, and waits until it takes work.
func (n *Node) Up(flags ...string) *Node {
	n.t.Helper()
	return n.BeginUp(flags...).AwaitUp()
}

// BeginUp starts `hostler up`.
func (n *Node) BeginUp(flags ...string) *Node {
	n.t.Helper()
	n.Daemon = n.Begin(slices.Concat([]string{"up"}, n.upFlags(), n.Flags, flags)...)
	n.t.Cleanup(n.tellEvents) // before the daemon is killed
	return n
}

// toldEvents holds the tests that have logged them.
var toldEvents sync.Map

// tellEvents logs the last events of a test that has failed, for they say what became of its instances.
func (n *Node) tellEvents() {
	if _, told := toldEvents.Load(n.t); told || !n.t.Failed() || n.Daemon.Exited() {
		return
	}
	var events strings.Builder
	command := n.Hostler("events")
	if command.Stdout = &events; command.Start() != nil {
		return
	}
	defer time.AfterFunc(5*time.Second, func() { _ = command.Process.Kill() }).Stop()
	if command.Wait() == nil {
		toldEvents.Store(n.t, true)
		lines := strings.SplitAfter(events.String(), "\n")
		n.t.Logf("the last events:\n%s", strings.Join(lines[max(len(lines)-25, 0):], ""))
	}
}

func (n *Node) upFlags() []string {
	return []string{"--data-dir", n.Dir, "--emulate=" + strconv.FormatBool(!n.TriesKVM), "--guest-kernel", filepath.Join(cacheDir(), SmallGuest, "kernel")}
}

// AwaitUp waits until `hostler up` takes work.
func (n *Node) AwaitUp() *Node {
	n.t.Helper()
	Eventually(n.t, func() error {
		if n.Daemon.Exited() {
			n.t.Fatal("hostler up has exited")
		}
		return Unless(strings.Contains(n.Daemon.Stderr.String(), "msg=ready"), "hostler up is not ready")
	})
	return n
}

// Down runs `hostler down`.
func (n *Node) Down() Result {
	n.t.Helper()
	return n.Run("down", "--data-dir", n.Dir).Want(0)
}

// PowerCycle ends all the node's processes at once, and gives it a new host. Only its directory survives.
func (n *Node) PowerCycle() {
	n.t.Helper()
	n.Daemon.Kill()
	Check(n.t, n.Cgroup().Child("supervisor").Destroy()) // first, so that it records no exit
	Check(n.t, n.Cgroup().Destroy())
	n.holder.Kill()
	n.Host = NewHost(n.t)
}

// ImportBusybox imports the image busybox.
func (n *Node) ImportBusybox() *Node {
	n.t.Helper()
	n.Must("image", "import", "busybox", BusyboxTar())
	return n
}

// Blueprint writes a blueprint whose services may merge *idle, a container that does nothing, or *micro, such a VM, and returns its path.
// Tabs indent it, as they do the test that holds it.
func Blueprint(t testing.TB, text string) string {
	const idle = "x-idle: &idle {image: busybox, command: [sleep, infinity], cpu: 0.001, memory: 16Mi, stop_signal: SIGKILL}\n" +
		"x-micro: &micro {kind: vm, image: busybox, command: [sleep, infinity], cpu: 0.001, memory: 64Mi}\n"
	margin := text[:len(text)-len(strings.TrimLeft(text, "\n\t"))]
	if margin != "" {
		text = strings.ReplaceAll(text, margin, "\n")
	}
	return Write(t, "blueprint.yaml", idle+strings.ReplaceAll(text, "\t", "  "))
}

// TryApply applies a Blueprint.
func (n *Node) TryApply(text string, flags ...string) Result {
	n.t.Helper()
	return n.Run(append([]string{"apply", "-f", Blueprint(n.t, text)}, flags...)...)
}

// Apply applies a Blueprint, which must succeed.
func (n *Node) Apply(text string, flags ...string) Result {
	n.t.Helper()
	return n.TryApply(text, flags...).Want(0)
}

// Instances returns all instances by name.
func (n *Node) Instances() map[string]api.Instance {
	n.t.Helper()
	byName := map[string]api.Instance{}
	for _, instance := range JSON[[]api.Instance](n, "ps") {
		if byName[instance.Name].ID == "" { // the one that holds the index comes first
			byName[instance.Name] = instance
		}
	}
	return byName
}

// Await waits until the named instance exists and meets a condition.
func (n *Node) Await(name string, condition func(api.Instance) bool) (instance api.Instance) {
	n.t.Helper()
	Eventually(n.t, func() error {
		instance = n.Instances()[name]
		return Unless(instance.ID != "" && condition(instance), "%s is %+v", name, instance)
	})
	return instance
}

// IsReady is a condition for Await.
func IsReady(instance api.Instance) bool { return instance.Ready }

// Inside returns the network of a running instance.
func (n *Node) Inside(name string) Net {
	n.t.Helper()
	return NetOf(n.t, n.Await(name, func(i api.Instance) bool { return i.PID != 0 }).PID)
}

// ServiceAddress returns the balanced address of a service, such as shop/web.
func (n *Node) ServiceAddress(ref string) string {
	n.t.Helper()
	return JSON[api.ServiceStatus](n, "inspect", ref).Address
}

// Sh runs a script in an instance, which must succeed, and returns its output without the last newline.
func (n *Node) Sh(ref, script string) string {
	n.t.Helper()
	return strings.TrimSuffix(n.Must("exec", ref, "--", "sh", "-c", script), "\n")
}

// ImportSmallGuest imports the disk image small, which runs its user-data as a script.
func (n *Node) ImportSmallGuest() *Node {
	n.t.Helper()
	n.Must("image", "import", "small", Cached(n.t, SmallGuest+"/small.qcow2"))
	return n
}
