//go:build linux

package e2e

import (
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestAVMsCredentialsFollowItAndStayOffItsDisks(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	server, kdc := c.Nodes[0], c.Switch.StartKDC(lab.SwitchAddress)
	importKerberosClient(t, server, kdc)
	server.Must("ticket", "realm", "set", lab.Realm, kdc.Address)
	server.Must("ticket", "add", "--keytab", kdc.Add("etl"))
	kdc.Add("HTTP/files")
	server.Apply(`
		name: lab
		services:
			vm: {<<: *micro, image: krb5, memory: 128Mi, user: "1000", ticket: etl@LAB.TEST, identity: {audience: vault}}
		allow: [{from: vm, to: outside, ports: [88]}]`)
	lab.Contains(t, server.Sh("lab/vm", "kvno HTTP/files; stat -f -c %T "+api.CredentialsDir), "kvno = 1", "tmpfs")
	issuer, first := lab.JSON[api.WorkloadIssuer](server, "identity", "show").URL, tokenOf(server, "lab/vm")
	server.Must("vm", "migrate", "lab/vm-0")
	server.Must("identity", "rotate", "--revoke")
	equal(t, "who it is after its move", awaitNextIdentity(t, server, issuer, "lab/vm", first).Subject, "default:lab/vm")
	last := server.Sh("lab/vm", `sync; cat "$HOSTLER_IDENTITY_FILE"`)
	for _, node := range c.Nodes {
		neverKept(t, node, "", first[len(first)-40:], last[len(last)-40:])
	}
	server.Must("ticket", "rm", "--force", "etl@LAB.TEST")
	awaitScript(t, server, "lab/vm", "test ! -e ${KRB5CCNAME#FILE:}")
}
