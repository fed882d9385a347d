//go:build linux

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// indexPage is a service that answers with its index, and that dies at once when it is stopped.
const indexPage = `<<: *idle, command: [sh, -c, "mkdir -p /www; echo $HOSTLER_INDEX >/www/index.html; exec httpd -f -h /www"], health: {http: /, port: 80, interval: 100ms}`

// A visitor sends all its requests to one node, whatever their hosts.
type visitor struct{ *http.Client }

func visit(t *testing.T, from lab.Net, node string, roots *x509.CertPool) visitor {
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots}, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return from.Dial(ctx, network, net.JoinHostPort(node, port))
	}}
	t.Cleanup(transport.CloseIdleConnections)
	return visitor{&http.Client{Transport: transport, Timeout: lab.Patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

// get returns the status with the page or where it redirects to, or the error.
func (v visitor) get(url string) string {
	response, err := v.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if location := response.Header.Get("Location"); location != "" {
		page = []byte(location)
	}
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(page)))
}

// certificate returns what a new connection is shown, over HTTP/2.
func (v visitor) certificate(host string) (*x509.Certificate, error) {
	v.CloseIdleConnections()
	response, err := v.Get("https://" + host + "/")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.TLS.PeerCertificates[0], lab.Unless(err == nil && response.StatusCode == http.StatusOK && response.ProtoMajor == 2, "%s %s: %v", response.Proto, response.Status, err)
}

// ingressOf returns the PID of a node's ingress, or 0.
func ingressOf(n *lab.Node) int {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), "internal-ingress\x00"+n.Dir) {
			pid, _ := strconv.Atoi(strings.Split(path, "/")[2])
			return pid
		}
	}
	return 0
}

// makeCertificate returns a file with a self-signed certificate, and one with its key.
func makeCertificate(t *testing.T, h *lab.Host, names string) (certificate, key string) {
	dir := t.TempDir()
	h.Shell(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test -addext "subjectAltName=$2" -keyout "$1/key" -out "$1/crt"`, dir, names)
	return dir + "/crt", dir + "/key"
}

func trusting(pems ...string) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(strings.Join(pems, "\n")))
	return roots
}

func TestIngressFailsNoRequestInARollout(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 2)
	n := c.Nodes[0]
	n.Must("node", "freeze", "n3") // it has no other reason to be on the network
	shop := func(version int) string {
		return fmt.Sprintf(`
		name: shop
		networks: {inner: {range: 10.9.0.0/24}}
		services:
			web: {%s, count: 2, spread: {node: 1}, networks: [inner], env: {V: "%d"}, routes: [{host: shop.test}]}`, indexPage, version)
	}
	n.Apply(shop(1))
	var visitors []visitor
	for _, node := range c.Nodes {
		v := visit(t, c.Switch.Net(), node.Address(), nil)
		visitors = append(visitors, v)
		equal(t, "answers through "+node.Name, map[string]bool{v.get("http://shop.test/"): true, v.get("http://shop.test/"): true}, map[string]bool{"200 0": true, "200 1": true})
	}
	lab.Contains(t, n.Must("reach", "outside", "shop/web", "80"), "routes HTTP for shop.test/")
	equal(t, "ready", lab.JSON[[]api.RouteStatus](n, "route", "ls")[0].Ready, 2)

	var load sync.WaitGroup
	var answered atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for i, v := range append(visitors, visitors...) {
		load.Go(func() {
			for ; ctx.Err() == nil; answered.Add(1) {
				if i < len(visitors) {
					if got := v.get("http://shop.test/"); !strings.HasPrefix(got, "200 ") {
						t.Errorf("GET: %s", got)
						return
					}
					continue
				}
				// The ingress may not send this one twice. It is httpd that refuses it.
				response, err := v.Post("http://shop.test/", "text/plain", strings.NewReader("x"))
				if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusNotImplemented {
					t.Errorf("POST: %v, %v", response, err)
					return
				}
			}
		})
	}
	n.Must("restart", "shop/web")
	n.Apply(shop(2))
	stop()
	load.Wait()
	lab.Check(t, lab.Unless(answered.Load() > 0, "there was no load"))

	// A node with no instance has only its ingress to notice a dead supervisor by.
	before := ingressOf(c.Nodes[2])
	var parent int
	_, err := fmt.Sscanf(readFile(t, fmt.Sprintf("/proc/%d/stat", before)), "%d %s %s %d", new(int), new(string), new(string), &parent)
	lab.Check(t, err)
	lab.Contains(t, readFile(t, fmt.Sprintf("/proc/%d/comm", parent)), "hostler-super")
	lab.Check(t, syscall.Kill(parent, syscall.SIGKILL))
	lab.Eventually(t, func() error {
		got := visitors[2].get("http://shop.test/")
		return lab.Unless(!alive(before) && strings.HasPrefix(got, "200 "), "%s", got)
	})

	n.Must("scale", "shop/web", "0")
	lab.Contains(t, visitors[2].get("http://shop.test/"), "503 The service has no instance that is ready")
	lab.Contains(t, visitors[2].get("http://other.test/"), "404 Nothing is served")
	n.Must("destroy", "shop")
	for _, node := range c.Nodes {
		lab.Eventually(t, func() error { return lab.Unless(ingressOf(node) == 0, "%s still has an ingress", node.Name) })
	}
}

func TestIngressOutlivesTheAgent(t *testing.T) {
	t.Parallel()
	n := lab.StartNode(t)
	crt, key := makeCertificate(t, n.Host, "DNS:*.chat.test")
	n.Must("secret", "create", "crt", crt)
	n.Must("secret", "create", "key", key)
	n.Apply(`
		name: chat
		services:
			web: {<<: *idle, routes: [{host: "*.chat.test", port: 8000, tls: {certificate: crt, key: key}}]}`)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ws" {
			fmt.Fprint(w, r.Host, " ", r.Header.Get("X-Forwarded-Proto"), " ", r.Header.Get("X-Forwarded-For"))
		} else if socket, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(t.Context(), socket, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
		}
	})}
	listener := n.Inside("chat/web-0").Listen(":8000")
	go func() { _ = server.Serve(listener) }()
	nextCrt, nextKey := makeCertificate(t, n.Host, "DNS:*.chat.test")
	v := visit(t, n.Net(), "127.0.0.1", trusting(readFile(t, crt), readFile(t, nextCrt)))
	serves := func() {
		t.Helper()
		v.CloseIdleConnections()
		equal(t, "page", v.get("https://a.chat.test/"), "200 a.chat.test https 127.0.0.1")
	}
	serves()
	equal(t, "redirect", v.get("http://a.chat.test/x?y=1"), "308 https://a.chat.test/x?y=1")
	pid := ingressOf(n)
	lab.Contains(t, readFile(t, fmt.Sprintf("/proc/%d/status", pid)), "Uid:\t65534\t65534\t65534", "CapEff:\t0000000000000000")

	socket, _, err := websocket.Dial(t.Context(), "wss://a.chat.test/ws", &websocket.DialOptions{HTTPClient: v.Client}) //nolint:bodyclose // the library does
	lab.Check(t, err)
	conn := websocket.NetConn(t.Context(), socket, websocket.MessageText)
	echoes := func() {
		t.Helper()
		answer, err := lab.Ask(conn, lab.Patience)
		lab.Check(t, err)
		equal(t, "echo", answer, "?")
	}
	echoes()
	n.Daemon.Kill()
	serves()
	echoes()
	n.Up()
	n.Await("chat/web-0", lab.IsReady)
	serves()
	echoes()

	// A new certificate restarts nothing, and the old one serves until both halves are there.
	instance := n.Instances()["chat/web-0"]
	first, err := v.certificate("a.chat.test")
	lab.Check(t, err)
	n.Run("secret", "set", "crt", nextCrt).Want(0, "warning: crt and key are now no pair")
	serves()
	lab.Contains(t, n.Must("route", "ls"), "does not match")
	equal(t, "warnings once both are there", len(lab.JSON[api.SecretChange](n, "secret", "set", "key", nextKey).Warnings), 0)
	second, err := v.certificate("a.chat.test")
	lab.Check(t, err)
	equal(t, "the same certificate", first.Equal(second), false)
	equal(t, "PID", n.Instances()["chat/web-0"].PID, instance.PID)
	echoes()
	n.Run("secret", "rm", "key").Want(1, "chat/web")

	n.Daemon.Kill()
	equal(t, "the ingress's PID", ingressOf(n), pid)
	lab.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	lab.Eventually(t, func() error { return lab.Unless(!alive(pid), "it lives") })
	serves()
	n.Down()
	equal(t, "ingress after down", ingressOf(n), 0)
}

func TestIngressRefusesClashes(t *testing.T) {
	t.Parallel()
	n := lab.NewHost(t).NewNode().Up("--http-port", "8080").ImportBusybox()
	blueprint := func(name, tenant, keys string) string {
		return fmt.Sprintf("name: %s\ntenant: %s\nservices:\n  web: {%s, %s}", name, tenant, indexPage, keys)
	}
	n.Must("tenant", "create", "eng")
	n.Must("tenant", "grant", "eng", "ingress=*.test")
	n.Apply(blueprint("a", "default", `publish: ["8080:80"]`))
	n.TryApply(blueprint("b", "default", `routes: [{host: b.test}]`)).Want(2, "routes need port 8080, which a/web publishes")
	n.Apply(blueprint("a", "default", `routes: [{host: first.test}]`))
	pid := n.Instances()["a/web-0"].PID
	n.Apply(blueprint("a", "default", `routes: [{host: x.a.test, path: /shop, strip_path: true}]`))
	v := visit(t, n.Net(), "127.0.0.1", nil)
	equal(t, "page", v.get("http://x.a.test:8080/shop/"), "200 0")
	equal(t, "PID after a change of routes", n.Instances()["a/web-0"].PID, pid)
	crt, key := makeCertificate(t, n.Host, "DNS:other.test")
	n.Must("secret", "create", "crt", crt)
	n.Must("secret", "create", "key", key)
	for _, refused := range []struct{ tenant, keys, message string }{
		{"default", `routes: [{host: X.a.test., path: /shop/}]`, "x.a.test/shop is already routed to a/web"},
		{"eng", `routes: [{host: x.a.test, path: /other}]`, "another tenant has the host x.a.test"},
		{"eng", `routes: [{host: "*.a.test"}]`, "another tenant has the host x.a.test"},
		{"default", `publish: ["443:80"], routes: [{host: b.test}]`, `remove it from "publish"`},
		{"default", `publish: ["443:80"]`, "port 443 is the ingress's, because a/web has a route"},
		{"default", `routes: [{host: b.test, tls: auto}]`, "hostler route acme"},
		{"default", `routes: [{host: b.test, tls: {certificate: crt, key: nothing}}]`, `no secret "nothing"`},
		{"default", `routes: [{host: b.test, tls: {certificate: key, key: crt}}]`, "not a PEM certificate and its key"},
		{"default", `routes: [{host: b.test, tls: {certificate: crt, key: key}}]`, "is for other.test, and not for b.test"},
	} {
		n.TryApply(blueprint("b", refused.tenant, refused.keys)).Want(2, refused.message)
	}

	joined := func(crt, key string) string { return lab.Write(t, "pair.pem", readFile(t, crt)+readFile(t, key)) }
	n.Must("secret", "create", "pair", joined(crt, key))
	n.Apply(blueprint("a", "default", `routes: [{host: other.test, tls: {certificate: pair, key: pair}}]`))
	n.Run("secret", "set", "pair", crt).Want(2, "needs a PEM certificate and its key in this secret")
	equal(t, "the route's problem after a refused value", lab.JSON[[]api.RouteStatus](n, "route", "ls")[0].Problem, "")
	n.Run("secret", "set", "pair", joined(makeCertificate(t, n.Host, "DNS:next.test"))).Want(0, "is for next.test, and not for other.test")

	n.Apply(blueprint("a", "default", `publish: ["8080:80"]`))
	equal(t, "page", v.get("http://any.test:8080/"), "200 0")
	n.Must("destroy", "a")
	other := n.Net().Listen(":443")
	n.TryApply(blueprint("b", "default", `routes: [{host: b.test}]`)).Want(1, "port 443, which routes need, is in use by another program")
	lab.Check(t, other.Close())
	lab.Eventually(t, func() error {
		route := lab.JSON[[]api.RouteStatus](n, "route", "ls")[0]
		return lab.Unless(route.Problem == "" && route.Ready == 1, "%+v", route)
	})
	equal(t, "page", v.get("http://b.test:8080/"), "200 0")
}

// startPebble runs an ACME service on the switch, which has no way out, has the cluster use it, and returns the roots of what it issues.
func startPebble(t *testing.T, c *lab.Cluster, hosts string, port, seconds int) (pebble *lab.Process, roots *x509.CertPool) {
	crt, key := makeCertificate(t, c.Switch, "IP:"+lab.SwitchAddress)
	c.Switch.Replace("/etc/hosts", hosts)
	command := c.Switch.Command("pebble", "-config", lab.Write(t, "pebble.json", fmt.Sprintf(`{"pebble": {"listenAddress": ":%d", "managementListenAddress": ":15000",
		"certificate": %q, "privateKey": %q, "httpPort": 80, "tlsPort": 443, "certificateValidityPeriod": %d}}`, port, crt, key, seconds)))
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0", "PEBBLE_AUTHZREUSE=0"}
	pebble = lab.Start(t, command)
	directory := fmt.Sprintf("https://%s:%d/dir", lab.SwitchAddress, port)
	admin := visit(t, c.Switch.Net(), lab.SwitchAddress, trusting(readFile(t, crt)))
	lab.Eventually(t, func() error {
		root, ok := strings.CutPrefix(admin.get("https://"+lab.SwitchAddress+":15000/roots/0"), "200 ")
		roots = trusting(root)
		return lab.Unless(ok && strings.HasPrefix(admin.get(directory), "200 "), "%s\n%s", root, &pebble.Stdout)
	})
	c.Nodes[0].Must("route", "acme", "--directory", directory, "--email", "ops@shop.test", "--ca", crt)
	return pebble, roots
}

func TestIngressOrdersCertificates(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	n := c.Nodes[0]
	// The name leads to the node that does not order.
	hosts := c.Nodes[1].Address() + " shop.test\n" + lab.SwitchAddress + " astray.test\n"
	pebble, roots := startPebble(t, c, hosts, 14000, 3600)
	n.Run("route", "acme", "--directory", "http://"+lab.SwitchAddress, "--email", "ops@shop.test").Want(2, "--directory")
	n.Apply(fmt.Sprintf("name: shop\nservices:\n  web: {%s, routes: [{host: shop.test, tls: auto}, {host: astray.test, tls: auto}]}", indexPage))
	shown := func(node *lab.Node, roots *x509.CertPool, host string, unlike *x509.Certificate) (certificate *x509.Certificate) {
		t.Helper()
		v := visit(t, c.Switch.Net(), node.Address(), roots)
		lab.Eventually(t, func() (err error) {
			if certificate, err = v.certificate(host); err != nil {
				return fmt.Errorf("%w\n%s", err, n.Must("route", "ls"))
			}
			return lab.Unless(!certificate.Equal(unlike), "it has not been renewed")
		})
		return certificate
	}
	first := shown(n, roots, "shop.test", nil)
	equal(t, "both nodes have one certificate", shown(c.Nodes[1], roots, "shop.test", nil).Equal(first), true)
	lab.Eventually(t, func() error {
		routes := lab.JSON[[]api.RouteStatus](n, "route", "ls")
		return lab.Unless(strings.Contains(routes[0].Problem, "the ACME service says") && routes[1].Problem == "" && routes[1].Expires.Equal(first.NotAfter), "%+v", routes)
	})
	lab.Contains(t, n.Must("events"), "shop.test has a certificate", "cannot get a certificate for astray.test")

	// The next leader has the account and the certificate, and etcd has no key in the clear.
	n.Daemon.Kill()
	equal(t, "files with keys", n.Shell(`grep -rl "PRIVATE KEY" "$1"/etcd || true`, n.Dir), "")
	c.AwaitWhole(n.Up())
	lab.Check(t, os.WriteFile(c.Switch.File("/etc/hosts"), []byte(n.Address()+" shop.test astray.test\n"), 0o644))
	lab.Eventually(t, func() error { // pebble reads the file again in its own time
		n.Must("route", "retry")
		route := lab.JSON[[]api.RouteStatus](n, "route", "ls")[0]
		return lab.Unless(route.Problem == "", "%+v", route)
	})
	equal(t, "the certificate is kept", shown(n, roots, "shop.test", nil).Equal(first), true)
	log := pebble.Stdout.String()
	equal(t, "accounts and certificates", []int{strings.Count(log, "accounts in memory"), strings.Count(log, "Issued certificate")}, []int{1, 2})

	// Another service is asked at once, and this one's certificates soon need renewing.
	pebble.Kill()
	_, roots = startPebble(t, c, n.Address()+" shop.test astray.test\n", 14001, 8)
	shown(c.Nodes[1], roots, "shop.test", shown(c.Nodes[1], roots, "shop.test", nil))
}
