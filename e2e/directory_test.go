//go:build linux

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

const (
	aliceDN, bobDN, carolDN = "uid=alice,ou=people,~", `cn=Example\, Bob,ou=people,~`, "uid=carol,ou=people,~"
	tenantsDN               = "ou=tenants,ou=hostler,~"
	engDN                   = "ou=eng," + tenantsDN
	webDN                   = "ou=web," + engDN
)

// setLDAP gives the flags that fit the examples, and then others, which win.
func setLDAP(t *testing.T, node *lab.Node, slapd *lab.Slapd, flags ...string) lab.Result {
	t.Helper()
	if !slices.Contains(flags, "--url") {
		flags = append(flags, "--url", slapd.Secure)
	}
	return node.Run(append([]string{
		"sign-in", "set", "ldap", "--ca", slapd.CA, "--bind-dn", "cn=hostler," + lab.Suffix, "--bind-password-file", lab.Write(t, "password", "\ufeffhostler-password\r\n"),
		"--user-base", "ou=people," + lab.Suffix, "--group-base", "ou=groups," + lab.Suffix,
	}, flags...)...)
}

func (d desk) byPassword(user, password string) lab.Result {
	return d.typing(password+"\n", "login", d.address, "--fingerprint", d.fingerprint, "--user", user)
}

func TestPeopleSignInWithLDAP(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	slapd := node.StartSlapd("127.0.0.1")
	node.Must("tenant", "create", "eng")
	node.Must("member", "add", "group:engineers", "--role", "deployer", "--tenant", "eng")
	node.Run("directory", "status").Want(1, "not set up")

	for _, url := range []string{slapd.Secure, slapd.Plain} {
		setLDAP(t, node, slapd, "--url", url, "--ca", "").Want(2, "unknown authority")
		setLDAP(t, node, slapd, "--url", strings.Replace(url, "127.0.0.1", "localhost", 1)).Want(2, "certificate")
	}
	setLDAP(t, node, slapd, "--bind-password-file", lab.Write(t, "password", "wrong")).Want(2, "invalid credentials")
	setLDAP(t, node, slapd, "--user-filter", "(uid=%s)").Want(2, "no place for a name")
	setLDAP(t, node, slapd, "--user-base", "ou=groups,"+lab.Suffix).Want(2, "sees no people")
	setLDAP(t, node, slapd, "--url", "https://127.0.0.1").Want(2, "--url", "ldaps://")
	equal(t, "the methods after refusals", node.Must("sign-in", "ls"), "METHOD\n")
	examples := examplesFor(t)
	examples.run(node, "set ldap", "ldaps://ldap.example.com", slapd.Secure, "ca.pem", slapd.CA, "password.txt", lab.Write(t, "password", "hostler-password"))
	first := newDesk(t, node)
	examples.answer(first.Node, "y\nalice-password\n", "login", "hostler.example.com", first.address).Want(0, "as user:alice")
	setLDAP(t, node, slapd, "--url", "ldaps://127.0.0.1:1", "--url", slapd.Plain).Want(0)

	// What is shown can be set again. The password stays only for the same servers.
	shown := node.Must("sign-in", "show", "ldap")
	equal(t, "the password is shown", strings.Contains(shown, "password"), false)
	node.Must("sign-in", "set", "ldap", "-f", lab.Write(t, "ldap.yaml", shown))
	node.Run("sign-in", "set", "ldap", "-f", lab.Write(t, "ldap.yaml", strings.Replace(shown, "127.0.0.1:1", "127.0.0.1:2", 1))).Want(2, "needs it again")

	alice, bob := newDesk(t, node), newDesk(t, node)
	alice.byPassword("ALICE", "alice-password").Want(0, "as user:alice")
	equal(t, "alice's groups", alice.whoami().Groups, []string{"engineers", "oncall"})
	equal(t, "alice's roles", alice.whoami().Roles, []api.Binding{{Role: api.RoleDeployer, Tenant: "eng"}})
	bob.byPassword("bob", "bob-password").Want(0)
	equal(t, "groups through a group", bob.whoami().Groups, []string{"engineers", "web-team"})
	bob.byPassword("carol", "carol-password").Want(1, "has no role")
	bob.byPassword("bob", "").Want(2, "empty")

	stranger := apiOf(t, node.With("none"))
	refusal := func(status int, user, password string) api.Problem {
		body, err := json.Marshal(api.PasswordSignIn{User: user, Password: password})
		lab.Check(t, err)
		return call[api.Problem](stranger, status, "POST /v1/sign-in/ldap", string(body))
	}
	wrong := refusal(http.StatusUnauthorized, "alice", "wrong")
	for _, try := range [][2]string{
		{"alice", ""}, {"alice", "\x00"}, {"alice", strings.Repeat("a", 2000)}, {"nobody", "wrong"}, {"", "alice-password"}, {"al*", "alice-password"},
		{"alice)(uid=*", "alice-password"}, {`\61lice`, "alice-password"}, {"alice\x00", "alice-password"}, {"uid=alice,ou=people," + lab.Suffix, "alice-password"},
	} {
		equal(t, fmt.Sprintf("the answer to %.40q", try), refusal(http.StatusUnauthorized, try[0], try[1]), wrong)
	}
	slapd.Change("dn: cn=odd,ou=people,~\nobjectClass: inetOrgPerson\nsn: Odd\nuid: o*(d)\\d,\nuserPassword: odd")
	lab.Contains(t, refusal(http.StatusForbidden, `o*(d)\d,`, "odd").Detail, `user:o*(d)\d, has no role`)
	slapd.Change("dn: uid=dave,ou=people,~\nobjectClass: inetOrgPerson\ncn: Dave\nsn: Example\nuserPassword: right")
	for _, name := range []string{"dave", "unknown"} {
		for range 5 {
			refusal(http.StatusUnauthorized, name, "guess")
		}
		lab.Contains(t, refusal(http.StatusTooManyRequests, strings.ToUpper(name), "right").Detail, "too many wrong passwords")
	}
	audit := node.Must("audit", "-o", "json")
	lab.Contains(t, audit, `"user:dave"`)
	for _, password := range []string{"hostler-password", "alice-password"} {
		equal(t, "the audit or the log has "+password, strings.Contains(audit+node.Daemon.Stderr.String(), password), false)
	}

	slapd.Kill()
	newDesk(t, node).byPassword("bob", "bob-password").Want(1, "cannot ask the directory", "connection refused")
	node.Run("directory", "sync").Want(1, "connection refused")
	bob.Must("ps")
	slapd.Start()
	for _, dn := range []string{"ou=people,~", "ou=groups,~"} {
		slapd.Set(dn, "st", "hidden")
		node.Run("directory", "sync").Want(1, "nothing is removed")
		slapd.Set(dn, "st")
	}
	bob.Must("ps")

	// A change in the directory reaches the tokens that have been given.
	bob.Apply("name: shop\nservices:\n  web: {image: busybox, command: [sleep, infinity], stop_grace: 0s}\n", "--detach")
	stream := bob.Begin("events", "-f")
	stream.Stdout.Await(t, "applied")
	slapd.Set("cn=web-team,ou=groups,~", "member", carolDN)
	slapd.Delete(aliceDN)
	examples.run(node, "directory sync")
	lab.Contains(t, examples.run(node, "directory status").Stdout, string(api.SyncOK))
	stream.Wait().Want(1, "needs the role")
	alice.Run("whoami").Want(1, "revoked")
}

func TestPeopleSignInWithKerberos(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	host.Replace("/etc/hosts", "127.0.0.1 localhost hostler\n")
	node, kdc := host.NewNode().Up(), host.StartKDC("127.0.0.1")
	examples := examplesFor(t)
	keytab, alicesKeytab := examples.dir+"/hostler.keytab", kdc.Add("alice")
	for _, verb := range []string{"addprinc", "ktadd"} {
		line := examples.take(verb, "kadmin", "/usr/sbin/kadmin.local -p root/admin", ".example.com", "")
		kdc.Run("", "env", "-C", examples.dir, "sh", "-c", line).Want(0)
	}
	node.Run("sign-in", "set", "kerberos").Want(2, "keytab is missing")
	node.Run("sign-in", "set", "kerberos", "--keytab", alicesKeytab).Want(2, "no key of a principal like HTTP/")
	node.Run("sign-in", "set", "kerberos", "--keytab", lab.Write(t, "cut", readFile(t, keytab)[:30])).Want(2, "not a keytab")
	examples.run(node, "set kerberos")
	equal(t, "the settings", lab.JSON[api.Kerberos](node, "sign-in", "show", "kerberos"),
		api.Kerberos{Services: []string{"HTTP/hostler@" + lab.Realm}, Realm: lab.Realm, TTL: api.DefaultDirectoryTTL})
	node.Must("tenant", "create", "eng")
	node.Must("member", "add", "user:alice", "--role", "viewer", "--tenant", "eng")

	at := func(env ...string) desk {
		d := newDesk(t, node, env...)
		d.address = "hostler"
		return d
	}
	cache := examples.dir + "/krb5cc"
	alice := at(kdc.Env(cache)...)
	examples.run(alice.Node, "kinit", "alice", "-k -t "+alicesKeytab+" alice")
	examples.answer(alice.Node, "y\n", "login", ".example.com", "").Want(0, "as user:alice")
	equal(t, "the roles without a directory", alice.whoami().Roles, []api.Binding{{Role: api.RoleViewer, Tenant: "eng"}})
	at(kdc.Env(cache+"-absent")...).login().Wait().Want(1, "no ticket cache", "kinit")
	at(kdc.Env(lab.Write(t, "cut", readFile(t, cache)[:90]))...).login().Wait().Want(1, "not a ticket cache")
	collection := filepath.Dir(lab.Write(t, "tkt", readFile(t, cache)))
	at("KRB5_CONFIG="+kdc.Config, "KRB5CCNAME=DIR:"+collection).login().Wait().Want(0, "as user:alice")
	byAddress := newDesk(t, node, kdc.Env(cache)...)
	byAddress.login().Wait().Want(2, "takes tickets for HTTP/hostler@")
	byAddress.login("--service", "HTTP/hostler").Wait().Want(0)

	// MIT's own library, in curl, signs in too. Its header is good once, even for the next leader.
	stranger := apiOf(t, node.With("none"))
	curl := kdc.Run(cache, "curl", "-fsSv", "--noproxy", "*", "--negotiate", "-u", ":", "--cacert", lab.Write(t, "ca.pem", stranger.CA), "-X", "POST", "https://hostler:7460/v1/sign-in/kerberos").Want(0)
	lab.Contains(t, curl.Stdout, `"name":"user:alice"`)
	_, header, _ := strings.Cut(strings.ReplaceAll(curl.Stderr, "> authorization:", "> Authorization:"), "> Authorization: ")
	header, _, _ = strings.Cut(header, "\r")
	refused := func(header, text string) {
		t.Helper()
		lab.Contains(t, call[api.Problem](stranger, http.StatusUnauthorized, "POST /v1/sign-in/kerberos", "", "Authorization", header).Detail, text)
	}
	refused(header, "replay")
	refused(header[:200], "no Kerberos ticket")
	refused("Negotiate "+base64.StdEncoding.EncodeToString([]byte("NTLMSSP\x00")), "no Kerberos ticket")
	refused("Bearer none", "Authorization: Negotiate")
	node.Daemon.Kill()
	node.Up()
	stranger = apiOf(t, node.With("none"))
	refused(header, "replay")

	node.Must("sign-in", "set", "kerberos", "--realm", "OTHER.TEST")
	alice.login().Wait().Want(1, "only people of OTHER.TEST")
	node.Must("sign-in", "set", "kerberos")

	slapd := host.StartSlapd("127.0.0.1")
	setLDAP(t, node, slapd).Want(0)
	alice.login().Wait().Want(0)
	equal(t, "the groups from the directory", alice.whoami().Groups, []string{"engineers", "oncall"})
	kdc.Add("alice/admin")
	at(kdc.Env(kdc.Kinit("alice/admin"))...).login("--method", "kerberos").Wait().Want(1, "no person named alice/admin")
	kdc.Add("ALICE")
	at(kdc.Env(kdc.Kinit("ALICE"))...).login("--method", "kerberos").Wait().Want(1, "whom the directory spells alice")
	slapd.Kill()
	alice.login().Wait().Want(1, "cannot ask the directory")
	alice.Must("ps")

	kdc.Admin("cpw", "-randkey", "HTTP/hostler")
	at(kdc.Env(kdc.Kinit("alice"))...).login("--method", "kerberos").Wait().Want(1, "key version 3", "keytab does not open")
}

// A mirror is a cluster that follows a directory.
type mirror struct {
	*lab.Node
	t *testing.T
}

// sync checks the state that a sync ends in, and that its problems have the texts.
func (m mirror) sync(want api.SyncState, texts ...string) {
	m.t.Helper()
	result := m.Run("directory", "sync", "-o", "json")
	var status api.DirectoryStatus
	lab.Check(m.t, json.Unmarshal([]byte(result.Stdout), &status))
	if status.State != want || (result.Status == 0) != (want == api.SyncOK) {
		m.t.Fatalf("want %s, got the status %d with %s", want, result.Status, result.Stdout)
	}
	lab.Contains(m.t, strings.Join(status.Problems, "\n"), texts...)
}

// contents has a line for each tenant, partition and member.
func (m mirror) contents() (lines []string) {
	m.t.Helper()
	c, ctx := m.Client(), m.t.Context()
	tenants, err := c.Tenants(ctx)
	lab.Check(m.t, err)
	for _, tenant := range tenants {
		lines = append(lines, fmt.Sprintf("%s reserves %s", tenant.Name, tenant.Reserve))
	}
	partitions, err := c.Partitions(ctx)
	lab.Check(m.t, err)
	for _, partition := range partitions {
		lines = append(lines, "partition "+partition.Name)
	}
	members, err := c.Members(ctx)
	lab.Check(m.t, err)
	for _, member := range members {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s is %s %s", member.Name, member.Binding, member.Source)))
	}
	return slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(strings.Fields(line), "default") })
}

func TestTheDirectoryIsMirrored(t *testing.T) {
	t.Parallel()
	cluster := lab.NewCluster(t).UseStockEtcd().Grow(1, 0)
	m, slapd := mirror{cluster.Nodes[0], t}, cluster.Switch.StartSlapd(lab.SwitchAddress)
	m.Must("tenant", "create", "own", "--reserve", "cpu=1")
	m.Must("partition", "create", "own")
	m.Must("member", "add", "user:zoe", "--role", "viewer", "--tenant", "own")
	byHand := m.contents()
	example := strings.Replace(readFile(t, lab.Source("examples/directory/ldap.yaml")), "ldaps://ldap.example.com", slapd.Secure, 1)
	settings := lab.Write(t, "ldap.yaml", example+"sync_every: 1s\n")
	lab.Check(t, os.Symlink(slapd.CA, filepath.Join(filepath.Dir(settings), "ca.pem")))
	m.Must("sign-in", "set", "ldap", "-f", settings, "--bind-password-file", lab.Write(t, "password", "hostler-password"))
	status := func() api.DirectoryStatus {
		status, err := m.Client().DirectoryStatus(t.Context())
		lab.Check(t, err)
		return status
	}
	lab.Eventually(t, func() error { return lab.Unless(status().State == api.SyncOK, "%+v", status()) })
	equal(t, "the example", m.contents(), []string{
		"eng reserves cpu=32,memory=128Gi", "eng/web reserves cpu=8", "own reserves cpu=1", "partition gpu", "partition own",
		"user:alice is owner on eng ldap", "group:engineers is viewer on eng ldap", "group:web-team is deployer on eng/web ldap", "user:zoe is viewer on own",
	})
	bob := newDesk(t, m.Node)
	bob.byPassword("bob", "bob-password").Want(0)
	bob.Apply("name: shop\nservices:\n  web: {image: busybox, command: [sleep, infinity], stop_grace: 0s}\n")
	m.Run("tenant", "set", "eng", "--weight", "3").Want(1, "kept in the directory")
	m.Run("member", "rm", "user:alice", "--tenant", "eng").Want(1, "remove it there")

	t.Log("a sync that finds nothing new writes nothing, and the password is not in etcd")
	etcd := func() (answer struct {
		Header struct{ Revision string }
		Kvs    []struct{ Value []byte }
	}) {
		flags := cluster.ServerFlags
		lab.Check(t, json.Unmarshal([]byte(cluster.Switch.Shell(`curl -fsS --noproxy '*' --cacert "$2" --cert "$3" --key "$4" -d '{"key": "AA==", "range_end": "AA=="}' "$1/v3/kv/range"`,
			flags[1], flags[3], flags[5], flags[7])), &answer))
		return answer
	}
	lab.Eventually(t, func() error {
		before := etcd().Header.Revision
		for range 2 { // the second has begun after the revision was read
			last := status().Tried
			lab.Eventually(t, func() error { return lab.Unless(status().Tried.After(last), "no further sync") })
		}
		after := etcd().Header.Revision
		return lab.Unless(before == after && after != "", "the revision went from %s to %s", before, after)
	})
	var stored string
	for _, row := range etcd().Kvs {
		stored += string(row.Value)
	}
	lab.Contains(t, stored, "cn=hostler,")
	for _, form := range []string{"hostler-password", base64.StdEncoding.EncodeToString([]byte("hostler-passwor"))} {
		equal(t, "etcd holds "+form, strings.Contains(stored, form), false)
	}
	m.Must("sign-in", "set", "ldap", "-f", lab.Write(t, "ldap.yaml", strings.Replace(example, "./ca.pem", slapd.CA, 1)))
	m.sync(api.SyncOK)

	t.Log("a bad entry keeps its object as it is, and the rest goes on")
	slapd.Set(webDN, "description", "hostler: {reserve: {cpu: lots}}")
	slapd.Set("cn=owner,"+engDN, "member", bobDN, "uid=gone,ou=people,~")
	slapd.Change("dn: cn=deployer," + webDN + "\nchangetype: modrdn\nnewrdn: cn=deployers\ndeleteoldrdn: 1")
	unit := func(dn string, lines ...string) string {
		return strings.Join(append([]string{"dn: " + dn, "objectClass: organizationalUnit"}, lines...), "\n") + "\n\n"
	}
	slapd.Change(unit("ou=Bad Name,"+tenantsDN) + unit("ou=default,"+tenantsDN) + unit("ou=OPS,"+tenantsDN, "description: hostler: {reserve: {cpu: 2}}") + unit("ou=own,"+tenantsDN) +
		unit("ou=greedy,"+engDN, "description: hostler: {reserve: {cpu: 30}}") + unit("ou=child,ou=greedy,"+engDN) +
		"dn: cn=admin," + engDN + "\nobjectClass: groupOfNames\nmember: " + carolDN)
	m.sync(api.SyncIncomplete, "lots", "uid=gone", "cn=deployers", "Bad Name", "ou=default", "eng/greedy is not followed", "cn=admin")
	whole := []string{
		"eng reserves cpu=32,memory=128Gi", "eng/web reserves cpu=8", "ops reserves cpu=2", "own reserves cpu=1", "partition gpu", "partition own",
		"user:bob is owner on eng ldap", "group:engineers is viewer on eng ldap", "group:web-team is deployer on eng/web ldap", "user:zoe is viewer on own",
	}
	equal(t, "the cluster with bad entries", m.contents(), whole)

	t.Log("an answer that is empty, partial or missing removes nothing")
	slapd.Set(tenantsDN, "st", "hidden")
	m.sync(api.SyncHeld, "lacks 3 of the 3 tenants", "--force")
	slapd.Set(tenantsDN, "st")
	slapd.Delete("ou=ops," + tenantsDN)
	slapd.Change("dn: ou=ops," + tenantsDN + "\nobjectClass: referral\nobjectClass: extensibleObject\nref: " + slapd.Plain + "/ou=elsewhere,~")
	m.sync(api.SyncFailed, "refers to another server")
	slapd.Delete("ou=ops," + tenantsDN)
	slapd.Kill()
	m.sync(api.SyncFailed, "connection refused")
	equal(t, "the cluster after bad answers", m.contents(), whole)
	slapd.Start()

	t.Log("removals spare what is in use, and what was made by hand")
	for _, dn := range []string{"ou=Bad Name," + tenantsDN, "ou=default," + tenantsDN, "ou=own," + tenantsDN, "ou=greedy," + engDN, "cn=admin," + engDN, webDN} {
		slapd.Delete(dn)
	}
	slapd.Set("cn=owner,"+engDN, "member", bobDN)
	slapd.Set(engDN, "description", "hostler: {reserve: {cpu: 16}}")
	m.sync(api.SyncIncomplete, "eng/web has left the directory, and is kept", "still has blueprints")
	equal(t, "the cluster after removals", m.contents(), []string{
		"eng reserves cpu=16", "eng/web reserves cpu=8", "own reserves cpu=1", "partition gpu", "partition own",
		"user:bob is owner on eng ldap", "group:engineers is viewer on eng ldap", "user:zoe is viewer on own",
	})
	equal(t, "what the kept tenant's instance says", bob.Run("exec", "eng/web:shop/web-0", "--", "echo", "up").Want(0).Stdout, "up\n")
	bob.Must("destroy", "eng/web:shop")
	lab.Eventually(t, func() error { return lab.Unless(m.Run("directory", "sync").Status == 0, "%+v", status()) })
	equal(t, "the tenants", status().Tenants, 1)
	lab.Contains(t, m.Must("events", "-o", "json"), "directory.changed", "directory.incomplete", "directory.held", "directory.failed", "directory.recovered")
	lab.Contains(t, m.Must("audit", "-o", "json"), "user:alice is no longer owner on eng")

	t.Log("pages go past the server's limit of 500 entries")
	many := "dn: cn=capped,~\nobjectClass: organizationalRole\nobjectClass: simpleSecurityObject\nuserPassword: hostler-password\n\n"
	for i := range 260 {
		dn := fmt.Sprintf("ou=t%d,%s", i, tenantsDN)
		many += unit(dn) + "dn: cn=viewer," + dn + "\nobjectClass: groupOfNames\nmember: " + carolDN + "\n\n"
	}
	slapd.Change(many)
	m.sync(api.SyncOK)
	setLDAP(t, m.Node, slapd, "--sync-base", "ou=hostler,"+lab.Suffix, "--bind-dn", "cn=capped,"+lab.Suffix).Want(0)
	m.sync(api.SyncFailed, "size limit")
	lab.Contains(t, m.Must("directory", "status"), "failed", "261 tenants, 1 partition, 262 memberships")

	slapd.Set(tenantsDN, "st", "hidden")
	slapd.Delete("ou=partitions,ou=hostler,~")
	m.sync(api.SyncHeld, "261 of the 261")
	m.Must("directory", "sync", "--force")
	equal(t, "what is left", m.contents(), byHand)
}
