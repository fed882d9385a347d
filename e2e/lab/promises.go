//go:build linux

package lab

// AwaitRest waits until nothing is left to do or left over, and every promise holds. The node must be a server.
func (n *Node) AwaitRest() {
	n.t.Helper()
	c := n.Client()
	Eventually(n.t, func() error {
		breaches, err := c.Breaches(n.t.Context(), true)
		if err != nil {
			return err
		}
		return Unless(len(breaches) == 0, "%v", breaches)
	})
}
