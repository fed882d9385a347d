//go:build linux

package lab

import "fmt"

// UseBuildah gives the node's commands a storage of buildah's that goes with the test. A later call gives an empty one.
func (n *Node) UseBuildah() *Node {
	n.t.Helper()
	dir := n.t.TempDir()
	// buildah keeps one cache under /var/lib/containers whatever its storage is. The mounts are the host's own.
	n.Shell(`mkdir -p /var/lib/containers && mount -t tmpfs tmpfs /var/lib/containers`)
	config := fmt.Sprintf("[storage]\ndriver = \"overlay\"\ngraphroot = %q\nrunroot = %q\n", dir+"/graph", dir+"/run")
	n.Env = append(n.Env, "CONTAINERS_STORAGE_CONF="+Write(n.t, "storage.conf", config))
	return n
}
