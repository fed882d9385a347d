//go:build linux

package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// bootSectorDisk is a raw disk of 8 MiB with a text at its start and at 6 MiB.
func bootSectorDisk(text string) []byte {
	disk := make([]byte, 8<<20)
	copy(disk, text)
	copy(disk[510:], "\x55\xaa")
	copy(disk[6<<20:], text)
	return disk
}

// A fileSite publishes files in a host's network, and notes what it is asked.
type fileSite struct {
	*http.Server
	mu    sync.Mutex
	files map[string][]byte
	asked []string
	// stallAt makes the next answer stop after so many bytes, until its client goes.
	stallAt int
}

func startFileSite(t *testing.T, host *lab.Host, address string, files map[string][]byte) *fileSite {
	s := &fileSite{files: files}
	s.Server = &http.Server{Handler: s, ReadHeaderTimeout: lab.Patience}
	listener := host.Net().Listen(address)
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s *fileSite) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	content, stallAt := s.files[r.URL.Path], s.stallAt
	s.asked, s.stallAt = append(s.asked, strings.TrimSpace(r.Method+" "+r.RequestURI+" "+r.Header.Get("Range"))), 0
	s.mu.Unlock()
	switch w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content))); {
	case content == nil:
		http.NotFound(w, r)
	case stallAt > 0:
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = w.Write(content[:stallAt])
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	default:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}

func (s *fileSite) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// heard returns the requests since it was last called.
func (s *fileSite) heard() (asked string) {
	s.change(func() { asked, s.asked = strings.Join(s.asked, ", "), nil })
	return asked
}

func TestDisksAreImportedTaggedAndExported(t *testing.T) {
	t.Parallel()
	c, dir := lab.StartCluster(t, 1, 1), t.TempDir()
	admin, other := c.Nodes[0], c.Nodes[1]
	raw := lab.Write(t, "disk.raw", string(bootSectorDisk("one")))
	admin.Shell(`cd "$1"; qemu-img convert -O qcow2 "$2" disk.qcow2; xz -k disk.qcow2; qemu-img create -f qcow2 -b disk.qcow2 -F qcow2 backed.qcow2`, dir, raw)

	image := lab.JSON[api.Image](admin, "image", "import", "db", dir+"/disk.qcow2.xz")
	equal(t, "the import", fmt.Sprint(image.Form, image.Disk, image.Nodes), fmt.Sprint("disk", 8<<20, []string{"n1", "n2"}))
	admin.Run("image", "import", "bad", dir+"/backed.qcow2").Want(2, `names a backing file ("disk.qcow2")`)
	admin.Run("image", "import", "bad", lab.Write(t, "disk.img", "<html>Not found</html>")).Want(2, "an HTML page")
	equal(t, "a raw disk's size", lab.JSON[api.Image](admin, "image", "import", "plain", raw).Size < 16<<10, true)
	equal(t, "its copy's mode and KiB", other.Shell(`find "$1/images/blobs" -size 8192k -printf '%m %k'`, other.Dir), "444 8")

	equal(t, "the tag", admin.Must("image", "tag", "db", "db:stable"), "db:stable "+image.Digest+"\n")
	admin.Run("image", "tag", "none", "db:x").Want(1, "there is no image none")
	admin.Run("image", "tag", "db", "https://disks.test/db").Want(2, "a URL names only")
	lab.Contains(t, admin.Run("image", "rm", "db").Want(0).Stderr, "db:latest is removed, but not db:stable")
	row := strings.Fields(strings.Split(admin.Must("image", "ls"), "\n")[2])
	equal(t, "the listing", []string{row[0], row[3], row[4], row[5]}, []string{"db:stable", "disk", "import", "n1,n2"})

	out := t.TempDir()
	admin.Must("image", "export", "db:stable", out+"/db.qcow2")
	admin.Must("image", "export", "db:stable", out+"/db.tar")
	admin.Must("image", "export", "plain", out+"/plain.img")
	admin.Shell(`cmp "$1/disk.qcow2" "$2/db.qcow2"; cmp "$3" "$2/plain.img"; test "$(du -k "$2/plain.img" | cut -f1)" -lt 200`, dir, out, raw)
	equal(t, "the disk on standard output", admin.Must("image", "export", "--disk", "db:stable", "-") == readFile(t, dir+"/disk.qcow2"), true)
	equal(t, "the digest of the archive", lab.JSON[api.Image](admin, "image", "import", "back", out+"/db.tar").Digest, image.Digest)
	admin.Run("image", "export", "db:stable", out+"/db.raw").Want(2, "its disk is qcow2, not raw")
	admin.Run("image", "export", "busybox", out+"/busybox.img").Want(2, "has no disk")

	admin.Shell(`printf rot | dd of="$(find "$1/images/blobs" -size 8192k)" bs=1 seek=9000 conv=notrunc 2>&1`, admin.Dir)
	admin.Run("image", "export", "plain", out+"/plain.img").Want(1, "it broke off")
	equal(t, "what failed exports leave", admin.Shell(`cmp "$2" "$1/plain.img"; ls -A "$1" | xargs`, out, raw), "db.qcow2 db.tar plain.img\n")
}

func TestAThirdNodeReadsAnImportWithAnArchitecture(t *testing.T) {
	t.Parallel()
	layer, err := tarball.LayerFromFile(lab.BusyboxTar())
	lab.Check(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	lab.Check(t, err)
	image, err = mutate.AppendLayers(image, layer)
	lab.Check(t, err)
	archive := filepath.Join(t.TempDir(), "app.tar")
	lab.Check(t, tarball.WriteToFile(archive, nil, image))

	c := lab.StartCluster(t, 1, 1)
	admin := c.Nodes[0]
	equal(t, "its keepers", lab.JSON[api.Image](admin, "image", "import", "app", archive).Nodes, []string{"n1", "n2"})
	c.Pin(c.Plug().Up("--join", c.Token()), "name: shop\nservices: {web: {<<: *idle, image: app}}")
	equal(t, "the node", admin.Await("shop/web-0", lab.IsReady).Node, "n3")
}

func TestImagesFromAURL(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t)
	root, err := os.ReadFile(lab.BusyboxTar())
	lab.Check(t, err)
	disk := bootSectorDisk("one")
	site := startFileSite(t, c.Switch, lab.SwitchAddress+":80", map[string][]byte{"/Root.tar": root, "/disk.raw": disk, "/login": []byte("<html>Sign in</html>")})
	base, admin := "http://"+lab.SwitchAddress, c.Grow(1, 1).Nodes[0]

	shop := "name: shop\nservices: {web: {<<: *idle, image: '" + base + "/Root.tar'}}"
	admin.Run("plan", "-f", lab.Blueprint(t, shop)).Want(0, "apply would download it")
	equal(t, "what plan asks", site.heard(), "")
	lab.Contains(t, admin.Apply(shop).Stderr, "Root.tar: downloaded")
	equal(t, "what apply asks", site.heard(), "GET /Root.tar, HEAD /Root.tar")
	equal(t, "a run's output", admin.Must("run", base+"/Root.tar", "--", "echo", "hello"), "hello\n")
	equal(t, "what run asks", site.heard(), "HEAD /Root.tar")

	checked := fmt.Sprintf("%s/disk.raw#sha256=%x", base, sha256.Sum256(disk))
	first := lab.JSON[api.Image](admin, "image", "pull", checked)
	equal(t, "the image", fmt.Sprint(first.Name, first.Form, first.Nodes), fmt.Sprint(checked, "disk", []string{"n1", "n2"}))
	admin.Must("image", "pull", checked)
	equal(t, "what two pulls with a checksum ask", site.heard(), "GET /disk.raw")

	equal(t, "the digest without a checksum", lab.JSON[api.Image](admin, "image", "pull", base+"/disk.raw").Digest, first.Digest)
	site.change(func() {
		site.files["/disk.raw"], site.files["/Root.tar"] = bootSectorDisk("two"), append(root, make([]byte, 512)...)
	})
	second := lab.JSON[api.Image](admin, "image", "pull", base+"/disk.raw")
	equal(t, "a changed file has a new digest", second.Digest != first.Digest, true)
	site.heard()
	admin.Run("plan", "-f", lab.Blueprint(t, shop)).Want(0, "may have changed")
	equal(t, "what plan asks of a known URL", site.heard(), "HEAD /Root.tar")

	// Through the API alone, the server downloads by itself.
	body := `{"name": "direct", "services": {"web": {"image": "` + base + `/Root.tar?direct", "count": 0}}}`
	call[api.Operation](apiOf(t, admin), http.StatusAccepted, "PUT /v1/blueprints/direct", body, "Content-Type", "application/json")
	equal(t, "what the server asks", site.heard(), "GET /Root.tar?direct")

	admin.Run("image", "pull", base+"/disk.raw#sha256="+strings.Repeat("0", 64)).Want(1, "its sha256 checksum is")
	admin.Run("image", "pull", base+"/login").Want(1, "an HTML page")
	admin.TryApply(strings.Replace(shop, "Root.tar", "none", 1)).Want(1, "404 Not Found", "nothing was changed")
	admin.Run("image", "pull", "http://me:secret@"+lab.SwitchAddress+"/disk.raw").Want(2, "a user or a password")

	lab.Check(t, site.Close())
	lab.Contains(t, admin.Run("image", "pull", base+"/disk.raw").Want(0, "stays at", "cannot reach the server").Stdout, second.Digest)
	before := admin.Instances()["shop/web-0"].ID
	equal(t, "the warnings", strings.Count(admin.Apply(shop).Stderr, "stays at"), 1)
	equal(t, "the instance", admin.Instances()["shop/web-0"].ID, before)
}

func TestADownloadOutlivesItsAgent(t *testing.T) {
	t.Parallel()
	node, disk := lab.NewHost(t).NewNode(), bootSectorDisk("one")
	copy(disk[3<<20-3:], "end") // or the file would end in a hole, and so sooner
	// The site is the proxy as well, so the name needs no DNS.
	site := startFileSite(t, node.Host, "127.0.0.1:3128", map[string][]byte{"/disk.raw": disk})
	site.change(func() { site.stallAt = 3 << 20 })
	node.Env = []string{"HTTP_PROXY=http://127.0.0.1:3128", "NO_PROXY=", "no_proxy="}
	const url = "http://disks.test/disk.raw"
	first, second := node.Up().Begin("image", "pull", url), node.Begin("image", "pull", url)
	first.Stderr.Await(t, "disk.raw: downloaded")
	second.Stderr.Await(t, "3Mi of 8Mi")
	lab.Eventually(t, func() error {
		size := node.Shell(`stat -c %s "$1"/images/partial/*/content`, node.Dir)
		return lab.Unless(size == fmt.Sprintln(3<<20), "%s bytes have come", size)
	})
	node.Daemon.Kill()
	first.Wait().Want(1)
	second.Wait().Want(1)

	node.Up().Must("image", "pull", url)
	equal(t, "the requests", site.heard(), "GET "+url+", GET "+url+" bytes=3145728-")
	equal(t, "the disk is whole", node.Must("image", "export", "--disk", url, "-") == string(disk), true)
}
