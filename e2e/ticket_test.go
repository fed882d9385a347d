//go:build linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/ticket"
)

// importKerberosClient imports the image krb5: busybox, with this machine's klist, kvno and kinit, and the KDC's address.
func importKerberosClient(t *testing.T, node *lab.Node, kdc *lab.KDC) {
	root := t.TempDir()
	node.Shell(`tar -xf "$2" -C "$1"; chmod 755 "$1"; cp "$3" "$1/etc/krb5.conf"
		for program in $(which klist kvno kinit); do
			cp "$program" "$1/bin"
			cp --parents $(ldd "$program" | grep -o '/[^ ]*') "$1"
		done`, root, lab.BusyboxTar(), kdc.Config)
	node.Must("image", "import", "krb5", root)
}

func depositOf(node *lab.Node, principal string) (found api.Ticket) {
	for _, deposit := range lab.JSON[[]api.Ticket](node, "ticket", "ls") {
		if deposit.Principal == principal {
			found = deposit
		}
	}
	return found
}

// awaitScript waits until a script succeeds in an instance.
func awaitScript(t *testing.T, node *lab.Node, ref, script string) {
	t.Helper()
	lab.Eventually(t, func() error {
		result := node.Run("exec", ref, "--", "sh", "-ec", script)
		return lab.Unless(result.Status == 0, "%s in %s: %s%s", script, ref, result.Stdout, result.Stderr)
	})
}

func TestWorkloadsUseTheirTicketsAndSeeThemRenewed(t *testing.T) {
	t.Parallel()
	const alice, bob, robot = "alice@" + lab.Realm, "bob@" + lab.Realm, "etl/nightly@" + lab.Realm
	c := lab.StartCluster(t, 1, 1)
	server, kdc := c.Nodes[0], c.Switch.StartKDC(lab.SwitchAddress)
	importKerberosClient(t, server, kdc)
	alicesKeytab := kdc.Add("alice")
	kdc.Add("bob")
	kdc.Add("HTTP/files")
	keytab := kdc.Add("etl/nightly")
	server.Must("tenant", "create", "eng")
	server.Must("tenant", "create", "ops")
	eng, ops := server.As(api.RoleDeployer, "eng"), server.As(api.RoleOwner, "ops")
	cache := kdc.Kinit("alice", "-f", "-r", "1d")
	const blueprint = `
		name: app
		services:
			user: {<<: *idle, image: krb5, ticket: ` + alice + `, user: "1000", read_only: true, tmpfs: {/run: {}}}
			robot: {<<: *idle, image: krb5, ticket: ` + robot + `}
			plain: {<<: *idle, image: krb5}
		allow: [{from: [user, robot], to: outside, ports: [88]}]`

	// Only the admin says where the leader connects.
	eng.Run("ticket", "add", "--cache", cache).Want(2, "does not know the realm LAB.TEST", "ticket realm set")
	ops.Run("ticket", "realm", "set", lab.Realm, kdc.Address).Want(1, "needs the role admin")
	server.Must("ticket", "realm", "set", lab.Realm, lab.SwitchAddress)

	eng.Run("ticket", "add", "--cache", kdc.Kinit("alice")).Want(2, "is not forwardable")
	eng.Run("ticket", "add", "--cache", keytab).Want(2, "not a Kerberos ticket cache")
	eng.Run("ticket", "add", "--keytab", cache).Want(2, "not a keytab")
	eng.Run("ticket", "add", bob, "--cache", cache).Want(2, "and not of "+bob)
	relabelled := strings.ReplaceAll(readFile(t, kdc.Kinit("bob", "-f")), "\x00\x00\x00\x03bob", "\x00\x00\x00\x05alice")
	eng.Run("ticket", "add", "--cache", lab.Write(t, "cache", relabelled)).Want(2, "the KDC refuses the ticket of "+alice)
	eng.TryApply(blueprint).Want(2, "services.user.ticket: the tenant eng has no ticket of "+alice)

	examples, configured := examplesFor(t), *eng
	configured.Env = kdc.Env(examples.dir + "/krb5cc")
	examples.run(&configured, "kinit", " &&", " -k -t "+alicesKeytab+" alice &&").Want(0, "it is renewed until")
	configured.Env = []string{"KRB5CCNAME=", "KRB5_CONFIG=" + lab.Write(t, "krb5.conf", "[libdefaults]\ndefault_ccache_name = FILE:"+cache+"\n")}
	configured.Run("ticket", "add").Want(0, "it is renewed until")
	examples.run(eng, "--keytab", "etl@EXAMPLE.COM", robot, "etl.keytab", keytab)
	server.Must("node", "freeze", "n1")
	eng.Apply(blueprint)
	before := eng.Instances()
	lab.Contains(t, eng.Sh("app/user", "kvno HTTP/files; klist; stat -f -c %T ${KRB5CCNAME#FILE:}"), "kvno = 1", "Default principal: "+alice, "tmpfs")
	lab.Contains(t, eng.Sh("app/robot", "kvno HTTP/files; klist"), "kvno = 1", "Default principal: "+robot)
	equal(t, "the files of a keytab's user", eng.Sh("app/robot", "ls -A "+api.CredentialsDir), api.TicketFile)
	eng.Run("exec", "app/user", "--", "kinit", "-R").Want(1, "can't fulfill requested option")
	eng.Run("exec", "app/plain", "--", "klist").Want(1, "No credentials cache found")
	lab.Contains(t, eng.Must("run", "--ticket", alice, "krb5", "--", "klist"), alice)
	equal(t, "who uses the ticket", depositOf(eng, alice).UsedBy[0], "app/user")

	equal(t, "what another tenant sees", lab.JSON[[]api.Ticket](ops, "ticket", "ls"), []api.Ticket{})
	ops.Run("run", "--ticket", alice, "krb5", "--", "klist").Want(2, "the tenant ops has no ticket")
	call[api.Problem](apiOf(t, ops), http.StatusNotFound, "DELETE /v1/tickets/"+alice, "")

	// Tickets of a few seconds replace those, and must be outlived.
	kdc.Admin("modprinc", "-maxlife", "6s", "etl/nightly")
	eng.Must("ticket", "add", "--keytab", keytab)
	eng.Run("ticket", "add", "--cache", kdc.Kinit("bob", "-f", "-l", "6s")).Want(0, "it ends at")
	first := lab.JSON[api.Ticket](eng, "ticket", "add", "--cache", kdc.Kinit("alice", "-f", "-l", "6s", "-r", "1h")).Expires
	c.Nodes[1].Daemon.Kill()
	c.Nodes[1].Up()
	lab.Eventually(t, func() error { return lab.Unless(time.Now().After(first), "the first ticket has not expired") })
	for _, ref := range []string{"app/user", "app/robot"} {
		lab.Eventually(t, func() error {
			result := eng.Run("exec", ref, "--", "sh", "-ec", "klist -s; kvno HTTP/files >&2; cat ${KRB5CCNAME#FILE:}")
			held, err := ticket.ReadCache([]byte(result.Stdout))
			return lab.Unless(held.Expires.After(first) && time.Until(held.Expires) < time.Minute, "%s has a ticket until %s: %v %s", ref, held.Expires, err, result.Stderr)
		})
		after := eng.Instances()[ref+"-0"]
		equal(t, "the process of "+ref, fmt.Sprint(after.ID, after.PID), fmt.Sprint(before[ref+"-0"].ID, before[ref+"-0"].PID))
	}
	awaitTicketEvent := func(code, principal string) (found api.Event) {
		t.Helper()
		lab.Eventually(t, func() error {
			events := lab.JSON[[]api.Event](eng, "events")
			at := slices.IndexFunc(events, func(e api.Event) bool { return e.Code == code && e.Object == "ticket:"+principal })
			if at >= 0 {
				found = events[at]
			}
			return lab.Unless(at >= 0, "there is no %s for %s", code, principal)
		})
		return found
	}
	awaitTicketEvent("ticket.expired", bob)
	lab.Contains(t, eng.Must("ticket", "ls"), "it has expired")
	eng.Run("run", "--ticket", bob, "krb5", "--", "klist").Want(2, "expired at")

	kdc.Admin("cpw", "-randkey", "etl/nightly")
	lab.Contains(t, awaitTicketEvent("ticket.failed", robot).Message, "export a new keytab")
	kdc.Kill()
	eng.Run("ticket", "add", "--cache", cache).Want(1, "nothing was deposited", "no KDC answers")

	eng.Run("ticket", "rm", alice).Want(1, "used by app/user")
	server.Run("ticket", "realm", "rm", lab.Realm).Want(1, "still has a deposit")
	eng.Must("ticket", "rm", "--force", alice)
	awaitScript(t, eng, "app/user", "test ! -e ${KRB5CCNAME#FILE:}")

	var readers []string
	for _, entry := range lab.JSON[[]api.AuditEntry](server, "audit", "--action", "read-ticket") {
		readers = append(readers, entry.Who+" "+entry.Tenant+" "+entry.Object)
	}
	equal(t, "who has read tickets", slices.Compact(slices.Sorted(slices.Values(readers))), []string{"node:n2 eng " + alice, "node:n2 eng " + robot})
	lab.Contains(t, server.Must("audit", "--action", "add-ticket"), robot)
	// Every cache and keytab has the realm after its length and before that of a name.
	const realmInFiles = "\x08" + lab.Realm + "\x00"
	lab.Contains(t, readFile(t, keytab), realmInFiles)
	patterns := []string{strings.TrimSuffix(realmInFiles, "\x00")}
	for skip := range 3 { // rows hold bytes in base64, at any offset
		patterns = append(patterns, base64.StdEncoding.EncodeToString([]byte(realmInFiles[skip:]))[:8])
	}
	for _, node := range c.Nodes {
		absentFrom(t, node.Dir, patterns)
	}
}
