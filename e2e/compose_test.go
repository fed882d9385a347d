//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func writeProject(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		lab.Check(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		lab.Check(t, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
	}
	return dir
}

func TestComposeProjectIsBuiltAndRun(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t).UseBuildah()
	dir := writeProject(t, t.TempDir(), map[string]string{
		"compose.yaml": `name: shop
x-idle: &idle {image: busybox, command: sleep infinity, stop_signal: SIGKILL}
services:
  web:
    build: {context: app, target: site, args: {WHO: "${WHO:?}"}, secrets: [token]}
    stop_signal: SIGKILL
    networks: [default, back]
    volumes: ["./extra:/www/extra:ro"]
    healthcheck: {test: "wget -qO- 127.0.0.1", interval: 1s}
    depends_on: {check: {condition: service_completed_successfully}}
  check:
    build: {context: app, dockerfile_inline: "FROM shop-web\nCMD test -s /www/index.html"}
  front: {<<: *idle}
  db: {<<: *idle, networks: [back], command: nc -ll -p 5432 -e echo rows}
networks: {back: {internal: true}}
secrets: {token: {environment: TOKEN}}
`,
		"compose.override.yaml": `services: {web: {ports: ["8080:80"]}}`,
		".env":                  "WHO=world\nTOKEN=12345\n",
		"app/Dockerfile": `ARG BASE=busybox
FROM ${BASE} AS maker
ARG WHO
COPY . /src
RUN --mount=type=secret,id=token echo hello $WHO $(ls /src) $(wc -c </run/secrets/token) >/page
FROM busybox AS site
COPY --from=maker /page /www/index.html
CMD ["httpd", "-f", "-h", "/www"]
FROM site
RUN false
`,
		"app/.dockerignore": "junk\nDockerfile\n", "app/junk": "", "app/kept": "", "extra/deep/note": "travelled",
	})
	node.Run("plan", "-f", dir).Want(0, "image shop-web is not in the cluster yet; apply would build it")
	equal(t, "images after a plan", len(lab.JSON[[]api.Image](node, "image", "ls")), 1)

	node.Must("apply", "-f", dir)
	equal(t, "the page", strings.TrimSpace(node.Net().Page("http://127.0.0.1:8080/")), "hello world kept 5")
	equal(t, "the bound file", node.Sh("shop/front", "wget -qO- web/extra/deep/note"), "travelled")
	equal(t, "the answer on the inner network", node.Sh("shop/web", "nc db 5432"), "rows")
	node.Run("reach", "shop/front", "shop/db", "5432").Want(1)
	node.Run("reach", "-f", dir, "db", "outside", "443").Want(1)
	node.Run("reach", "-f", dir+"/compose.yaml", "-f", dir+"/compose.override.yaml", "outside", "web", "80").Want(0)

	// What render prints applies to the same result, and nothing in the context that the build ignores is a change.
	writeProject(t, dir, map[string]string{"app/junk": "changed"})
	node.Env = append(node.Env, "TOKEN=12345")
	rendered := lab.Write(t, "shop.yaml", node.Must("render", "-f", dir))
	equal(t, "changes", len(lab.JSON[api.Operation](node, "apply", "-f", rendered).Changes), 0)

	writeProject(t, dir, map[string]string{"next.env": "WHO=again\n"})
	node.Must("apply", "-f", dir, "--env-file", dir+"/next.env")
	lab.Contains(t, node.Net().Page("http://127.0.0.1:8080/"), "hello again")

	writeProject(t, dir, map[string]string{"app/Dockerfile": "FROM busybox AS site\nRUN echo no compiler; false\n"})
	node.Run("apply", "-f", dir).Want(1, "no compiler", "no instance was changed")
	lab.Check(t, os.RemoveAll(dir+"/app"))
	node.Run("apply", "-f", dir).Want(2, "compose.yaml:5:5: services.web.build: the build context "+dir+"/app does not exist")
	node.Run("plan", "-f", rendered).Want(2, "shop.yaml: services.web.build: the build context")
	node.Run("render", "-f", dir).Want(0, "warning: ", "the build context")
	node.Run("render", "-f", rendered, "--profile", "debug").Want(2, "are for Compose files")
	node.Run("render", "-f", rendered, "-f", rendered).Want(2, "only Compose files are merged")
	lab.Contains(t, node.Net().Page("http://127.0.0.1:8080/"), "hello again")
}

func TestImageBuild(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up().UseBuildah()
	node.StartRegistry().Push("base:1", v1.Config{}, lab.BusyboxTar())
	node.Env = append(node.Env, "CONTAINERS_REGISTRIES_CONF="+lab.Write(t, "registries.conf", "[[registry]]\nlocation = \""+lab.RegistryAddress+"\"\ninsecure = true\n"))
	dir := writeProject(t, t.TempDir(), map[string]string{
		"Dockerfile": "FROM " + lab.RegistryAddress + "/base:1\nARG WORD\nRUN echo $WORD >/word\n",
		"second":     "FROM scratch\nCOPY --from=app:1 / /\nCMD [\"/bin/cat\", \"/word\"]\n",
		"bare":       "FROM app:1\n",
	})
	first := lab.JSON[api.Image](node, "image", "build", "app:1", dir, "--build-arg", "WORD=a,b c")
	equal(t, "the digest under another name", lab.JSON[api.Image](node, "image", "build", "app:2", dir, "--build-arg", "WORD=a,b c").Digest, first.Digest)

	// Another client has only the cluster to get it from.
	node.UseBuildah().Must("image", "build", "copy", dir, "-f", dir+"/second")
	equal(t, "the output", node.Must("run", "copy"), "a,b c\n")
	bare := node.Must("image", "build", "bare", dir, "-f", dir+"/bare")
	equal(t, "a build with no steps, again", node.Must("image", "build", "bare", dir, "-f", dir+"/bare"), bare)
	node.Run("image", "build", "app", dir+"/absent").Want(2, "does not exist")
}
