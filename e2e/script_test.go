//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// examples/scripts/shop.ts, with nginx and Redis from Debian's packages.
func TestAScriptRunsAReplicatedRedis(t *testing.T) {
	t.Parallel()
	root := lab.Cached(t, "debian-nginx-redis.tar")
	node := lab.NewHost(t).NewNode()
	registry := node.StartRegistry()
	registry.Push("nginx:1.27", v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}, StopSignal: "SIGQUIT"}, root)
	registry.Push("redis:7", v1.Config{User: "redis", WorkingDir: "/var/lib/redis"}, root)
	dir := t.TempDir()
	lab.Check(t, os.CopyFS(dir, os.DirFS(lab.Source("examples/scripts"))))
	for file, image := range map[string]string{"/lib/redis.ts": "redis:7", "/lib/site.ts": "nginx:1.27"} {
		lab.Check(t, os.WriteFile(dir+file, []byte(strings.ReplaceAll(readFile(t, dir+file), image, lab.RegistryAddress+"/"+image)), 0o644))
	}

	node.Up().Must("apply", "-f", dir+"/shop.ts", "--var", "replicas=1", "--var", "port=8081")

	lab.Contains(t, node.Net().Page("http://127.0.0.1:8081/"), "Hello from the shop")
	node.Sh("shop/web", "redis-cli -h cache set greeting hi")
	lab.Eventually(t, func() error {
		got := node.Sh("shop/web", "redis-cli -h cache-replica get greeting")
		return lab.Unless(got == "hi", "the replica has %q", got)
	})
	rendered := lab.Write(t, "shop.yaml", node.Must("render", "-f", dir+"/shop.ts", "--var", "replicas=1", "--var", "port=8081"))
	lab.Contains(t, node.Must("plan", "-f", rendered), "no changes")

	node.Run("render", "-f", lab.Write(t, "bad.ts", "export default {\n  name: 'a',\n  services: {web: {image: 'a', publish: 80}},\n  assert: [\n    {never: {from: 'outside', to: 'web'}},\n  ],\n}")).
		Want(2, `bad.ts:5:5: assert.0: "never outside to web" does not hold: outside -> web (80, published as 80/tcp)`)
	node.Run("apply", "-f", lab.Write(t, "endless.js", "while (true) {}")).Want(2, "endless.js:1:", "time limit of 5s")
}

func TestAssertionsGuardTheCluster(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	const shop = `
		name: shop
		services: {db: {<<: *idle, count: 0}}
		`
	const tool = `
		name: tool
		services:
			admin: {<<: *idle, count: 0, publish: ["8080:80"]}
		allow: [{from: admin, to: shop/db, ports: [5432]}]
		`
	node.Apply(shop)
	guarded := shop + "assert: [{never: {from: outside, to: db}}]"
	lab.Contains(t, node.Must("plan", "-f", lab.Blueprint(t, guarded)), "assert never outside to db")
	node.Apply(guarded)

	const path = `"never outside to db" of shop: outside -> admin (80, published as 8080/tcp) -> shop/db (5432)`
	node.Run("plan", "-f", lab.Blueprint(t, tool)).Want(2, path)
	node.TryApply(tool).Want(2, path)
	equal(t, "edges after a refusal", lab.JSON[api.Graph](node, "graph").Edges, []api.GraphEdge{})

	node.Apply(shop + "assert: [{only: {from: outside, to: db, through: tool/admin}}, {always: {from: tool/admin, to: db}}]")
	node.Apply(tool)
	node.TryApply(guarded).Want(2, "assert.0", "outside -> tool/admin (80, published as 8080/tcp) -> db (5432, by a rule of tool)")

	equal(t, "edges", lab.JSON[api.Graph](node, "graph").Edges, []api.GraphEdge{
		{From: "outside", To: "tool/admin", Ports: []string{"80"}, By: "published as 8080/tcp"}, {From: "tool/admin", To: "shop/db", Ports: []string{"5432"}},
	})
	equal(t, "the graph of the files", node.Must("graph", "-f", lab.Blueprint(t, shop), "-f", lab.Blueprint(t, tool)), node.Must("graph"))
	lab.Contains(t, node.Must("graph", "shop"), "digraph hostler {", `"tool/admin" -> "shop/db" [label="5432"];`)
	lab.Contains(t, node.Must("graph", "shop", "--format", "mermaid"), "flowchart LR", `n0["db"]`, `n1 -->|"5432"| n0`)
	node.Run("graph", "nothing").Want(1, `no blueprint is named "nothing"`)
	node.Run("destroy", "tool").Want(0, `this breaks the assertion "always tool/admin to db" of shop`)
}
