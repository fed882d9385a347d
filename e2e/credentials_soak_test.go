//go:build linux && soak

package e2e

import (
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestSoakEachVMOfAPoolHasItsOwnIdentity(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t).ImportSmallGuest()
	node.Apply(`
		name: ci
		pools:
			vms: {kind: vm, image: small, cpu: 0.001, memory: 192Mi, ready: 2, max: 2, identity: {audience: vault}}`)
	issuer, lease := lab.JSON[api.WorkloadIssuer](node, "identity", "show").URL, lab.JSON[api.Lease](node, "lease", "ci/vms", "--count", "2")
	for _, instance := range lease.Instances {
		first := tokenOf(node, instance.ID)
		equal(t, "whom its first token names", awaitNextIdentity(t, node, issuer, instance.ID, "").InstanceID, instance.ID)
		node.Must("identity", "rotate", "--revoke")
		equal(t, "whom its next token names", awaitNextIdentity(t, node, issuer, instance.ID, first).InstanceID, instance.ID)
		neverKept(t, node, "", first[len(first)-40:])
	}
	equal(t, "the moulds", node.Shell(`ls "$1/moulds" 2>/dev/null || true`, node.Dir), "")
}
