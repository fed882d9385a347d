//go:build linux

package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
)

// keepAsking reads and writes through a server, on a new connection each time, until stop returns the first failure.
func keepAsking(t *testing.T, server *lab.Node) (stop func() error) {
	c, failure := server.Client(), make(chan error, 1)
	asking, cancel := context.WithCancel(t.Context())
	go func() {
		var err error
		for ; err == nil && asking.Err() == nil; c.Close() {
			if _, err = c.Nodes(t.Context()); err == nil {
				err = c.AddMember(t.Context(), "user:busy", api.RoleViewer)
			}
			<-time.After(50 * time.Millisecond) // so that the load leaves the cluster some of the machine
		}
		failure <- err
	}()
	return func() error { cancel(); return <-failure }
}

func configOf(t *testing.T, node *lab.Node) client.Config {
	t.Helper()
	config, err := client.ReadConfig(node.ConfigPath())
	lab.Check(t, err)
	return config
}

// takesCertificate reports whether a server goes on with a handshake in which a certificate is shown.
func takesCertificate(t *testing.T, server *lab.Node, config *tls.Config, certificate tls.Certificate) bool {
	t.Helper()
	raw, err := server.Net().Dial(t.Context(), "tcp", server.Address()+":7460")
	lab.Check(t, err)
	defer raw.Close()
	config = config.Clone()
	config.RootCAs = apiOf(t, server).transport.TLSClientConfig.RootCAs
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
	conn := tls.Client(raw, config)
	lab.Check(t, conn.Handshake())
	_, _ = conn.Write([]byte("GET /version HTTP/1.0\r\n\r\n"))
	_, err = conn.Read(make([]byte, 1))
	return err == nil || !strings.Contains(err.Error(), "remote error: tls")
}

func certificateOf(t *testing.T, node *lab.Node) tls.Certificate {
	t.Helper()
	certificate, err := tls.LoadX509KeyPair(node.Dir+"/node.crt", node.Dir+"/node.key")
	lab.Check(t, err)
	return certificate
}

func awaitRotation(t *testing.T, node *lab.Node, kind api.RotationKind, step api.RotationStep, waiting string) {
	t.Helper()
	lab.Eventually(t, func() error {
		all := lab.JSON[[]api.Rotation](node, "rotate", "status")
		return lab.Unless(slices.ContainsFunc(all, func(r api.Rotation) bool {
			return r.Kind == kind && r.Step == step && strings.Contains(r.Waiting, waiting)
		}), "%+v", all)
	})
}

func TestRotatingAllKeysUnderLoad(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 3, 2)
	admin, servers, worker, away, value := c.Node("n1"), c.Nodes[:3], c.Node("n4"), c.Node("n5"), rand.Text()
	storeSecret(t, admin, "create", "pw", value).Want(0)
	shop := site(4, "env: {PW: {secret: pw}}")
	admin.Must("node", "freeze", away.Name)
	admin.Apply(shop)
	admin.Must("node", "resume", away.Name)
	c.Pin(away, "name: far\nservices: {one: {<<: *idle, reschedule_after: 1h, env: {PW: {secret: pw}}}}")
	before := admin.Instances()
	saved, oldToken, oldJoinToken := admin.As(api.RoleViewer, "default"), admin.With(configOf(t, admin).Token), c.Token()
	oldCertificate, oldKey, oldCA := certificateOf(t, servers[1]), readFile(t, admin.Dir+"/secret.key"), configOf(t, admin).CA
	away.Daemon.Kill()
	loads := []func() error{hammer(c.Switch.Net(), "http://"+worker.Address()+":8080/")}
	for _, server := range servers {
		loads = append(loads, keepAsking(t, server))
	}

	// The CA waits for the node that is down, through a change of leader.
	id := strings.TrimSpace(admin.Must("rotate", "ca", "--detach"))
	awaitRotation(t, admin, api.RotateCA, api.StepSwitch, "`hostler rotate ca --without n5`")
	leader, follower := c.Roles()
	leader.Daemon.Kill()
	lab.Eventually(t, func() error {
		return lab.Unless(follower.Members()[leader.Name].Role != api.RoleLeader, "it still leads")
	})
	follower.Run("rotate", "ca", "--without", leader.Name).Want(2, "is a server")
	leader.Up()
	admin.Run("rotate", "ca", "--without", "n5").Want(0, "rotated ca")
	admin.Must("operation", "wait", id)
	admin.Run("rotate", "secrets").Want(0, "rotated secrets")
	follower.Run("rotate", "admin").Want(0, "rotated admin")
	for _, stop := range loads {
		lab.Check(t, stop())
	}

	oldToken.Run("whoami").Want(1, "revoked")
	saved.Must("ps")
	for _, server := range servers {
		server.Must("whoami")
		lab.Eventually(t, func() error { // one that was slow to come back has not been waited for
			_, err := os.Stat(server.Dir + "/secret.key.next")
			key, ca := readFile(t, server.Dir+"/secret.key"), readFile(t, server.Dir+"/authority.pem")
			return lab.Unless(err != nil && key != oldKey && !strings.Contains(ca+configOf(t, server).CA, oldCA) && strings.Count(ca, "BEGIN PRIVATE KEY") == 1, "%s has an old key", server.Name)
		})
		for _, config := range []*tls.Config{{ServerName: auth.MemberName}, {ServerName: auth.ServerName, NextProtos: []string{link.Protocol}}} {
			equal(t, "whether the old and the new certificate are taken", []bool{
				takesCertificate(t, server, config, oldCertificate), takesCertificate(t, server, config, certificateOf(t, servers[1])),
			}, []bool{false, true})
		}
	}
	c.Plug().BeginUp("--join", oldJoinToken).Daemon.Wait().Want(1, "from before `hostler rotate ca`")
	equal(t, "the join tokens", lab.JSON[[]api.JoinToken](admin, "node", "token", "ls"), []api.JoinToken{})

	// The node that was left out says what it needs, and keeps its instance.
	away.BeginUp().Daemon.Stderr.Await(t, "start it with --join and a new token")
	away.Daemon.Kill()
	away.Up("--join", c.Token())

	// All start again with the flags that they joined with.
	for _, node := range c.Nodes[:5] {
		node.Daemon.Kill()
	}
	for _, node := range c.Nodes[:5] {
		node.BeginUp()
	}
	for _, node := range c.Nodes[:5] {
		node.AwaitUp()
	}
	c.AwaitWhole(admin)
	admin.Apply(shop).Want(0, "no changes")
	storeSecret(t, admin, "set", "pw", value).Want(0, "already")
	for name, was := range before {
		is := admin.Await(name, lab.IsReady)
		equal(t, "the ID and the process of "+name, []any{is.ID, is.PID, is.Restarts}, []any{was.ID, was.PID, 0})
	}
	admin.Must("restart", "far")
	equal(t, "the secret after a restart", admin.Sh("far/one", "echo $PW"), value)
	var audited []string
	for _, entry := range lab.JSON[[]api.AuditEntry](admin, "audit") {
		if entry.Action == "rotate" && entry.Status == 202 {
			audited = append(audited, entry.Object)
		}
	}
	equal(t, "the audit", audited, []string{"ca", "ca", "secrets", "admin"})
}

func TestRotatingOnAnExternalEtcd(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t).UseStockEtcd().Grow(2, 0)
	first, second, value := c.Nodes[0], c.Nodes[1], rand.Text()
	storeSecret(t, first, "create", "pw", value).Want(0)
	first.Apply("name: shop\nservices: {web: {<<: *idle, reschedule_after: 1h, env: {PW: {secret: pw}}}}")
	// sealedWith counts the values in etcd that begin as all do that a key seals.
	sealedWith := func(key string, revision int) (count int, err error) {
		var sealer auth.Sealer
		sealer.SetKey(auth.SealingKey(key))
		sealed, _ := sealer.Seal("", nil)
		f := c.ServerFlags
		var all struct {
			KVs   []struct{ Value []byte }
			Error string
		}
		answer := c.Switch.Shell(`curl -sS --noproxy '*' --cacert "$2" --cert "$3" --key "$4" -d "$5" "$1"/v3/kv/range`, f[1], f[3], f[5], f[7],
			fmt.Sprintf(`{"key": "AA==", "range_end": "AA==", "revision": %d}`, revision))
		lab.Check(t, json.Unmarshal([]byte(answer), &all))
		for _, stored := range all.KVs {
			count += strings.Count(string(stored.Value), base64.StdEncoding.EncodeToString(sealed[:12]))
		}
		return count, lab.Unless(all.Error == "", "%s", all.Error)
	}
	oldKey := readFile(t, first.Dir+"/secret.key")
	count, err := sealedWith(oldKey, 0)
	lab.Check(t, errors.Join(err, lab.Unless(count >= 3, "%d values are sealed", count)))
	first.Must("rotate", "ca")

	second.Daemon.Kill()
	first.Run("rotate", "secrets", "--timeout", "200ms").Want(1, "timed out", "distribute")
	first.Must("rotate", "secrets", "--without", "n2")
	for key, want := range map[string]int{oldKey: 0, readFile(t, first.Dir+"/secret.key"): count} {
		got, err := sealedWith(key, 0)
		lab.Check(t, err)
		equal(t, "the values under a key", got, want)
	}
	if _, err := sealedWith(oldKey, 5); err == nil || !strings.Contains(err.Error(), "compacted") {
		t.Errorf("etcd's history: %v", err)
	}
	second.Up()
	lab.Eventually(t, func() error { return lab.Unless(readFile(t, second.Dir+"/secret.key") != oldKey, "n2 has the old key") })
	first.Daemon.Kill()
	equal(t, "the value under the second leader", second.Must("run", "--kind", "process", "--secret", "X=pw", "--", "printenv", "X"), value+"\n")
}

func TestGettingBackIn(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	node.Run("rotate", "admin", "--overlap", "25h").Want(2, "--overlap")
	node.Run("rotate", "ca", "--without", "n9").Want(1, `no node "n9"`)
	node.Run("rotate", "secrets", "--key-lost").Want(1, "not lost")

	// A copy that rotates gets a token of its own. The server's file is rewritten, and its user is told of that token.
	first := configOf(t, node).Token
	copied, other := node.With(first), node.With(first)
	name := regexp.MustCompile(`admin-\w{6}`).FindString(copied.Run("rotate", "admin", "--overlap", "1h").Want(0, "now holds the token").Stderr)
	lab.Contains(t, copied.Must("whoami"), name)
	lab.Contains(t, other.Must("rotate", "status"), "the old tokens work until")
	streams := []*lab.Process{other.Begin("events", "-f"), node.Begin("events", "-f")}
	for _, stream := range streams {
		stream.Stdout.Await(t, "has been rotated")
	}
	node.Run("rotate", "admin").Want(0, "other tokens stay admins: "+name)
	streams[0].Wait().Want(1, "revoked")
	node.Must("token", "rm", name)
	copied.Run("whoami").Want(1, "revoked")
	equal(t, "the tokens that are left", len(lab.JSON[[]api.Token](node, "token", "ls")), 1)

	brief := node.With(configOf(t, node).Token).Begin("events", "-f")
	brief.Stdout.Await(t, "has been rotated")
	node.Must("rotate", "admin", "--overlap", "1s")
	brief.Wait().Want(1, "expired")

	storeSecret(t, node, "create", "pw", "first").Want(0)
	node.Must("rotate", "secrets")
	streams[1].Stdout.Await(t, "key:secrets")
	lost := node.With(configOf(t, node).Token)
	node.Daemon.Kill()
	lab.Check(t, errors.Join(os.Remove(node.ConfigPath()), os.Remove(node.Dir+"/secret.key")))
	node.Up().Must("whoami")
	lost.Run("whoami").Want(1, "revoked")
	storeSecret(t, node, "set", "pw", "second").Want(1, "lacks the key")
	node.Run("rotate", "secrets").Want(1, "--key-lost")
	node.Must("rotate", "secrets", "--key-lost")
	storeSecret(t, node, "set", "pw", "second").Want(0)
	equal(t, "the value that was set again", node.Must("run", "--kind", "process", "--secret", "X=pw", "--", "printenv", "X"), "second\n")
}
