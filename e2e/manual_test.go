//go:build linux

package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/manual"
)

const (
	withShop    = "hostler apply -f shop.yaml\n"
	withTenants = "for name in eng/ci eng/web ops guests; do hostler tenant create $name; done\n"
	withPool    = `echo '{name: ci, pools: {linux: &p {image: busybox}, postgres: *p, linux-large: *p}}' | hostler apply -f -` + "\n"
	withCA      = `jq -r .ca "$HOSTLER_CONFIG" >ca.pem` + "\n"
	// withImages has buildah write what `docker save` would.
	withImages = `mkdir rootfs; touch rootfs/a; buildah commit "$(buildah from scratch)" docker-archive:saved.tar:shop:7
		qemu-img create -f qcow2 disk 1M; hostler image import disk disk; hostler image tag disk db:v3; mv disk debian-12-genericcloud-amd64.qcow2`
	// withCanary makes three versions, of which the last waits.
	withCanary = withShop + `sed -i 's/5432/5433/' shop.yaml; hostler apply -f shop.yaml; sed -i 's/count: 2/count: 2, env: {V: 2}/' shop.yaml; hostler apply -f shop.yaml`
)

// takenForGranted is what a page's reader has done before.
var takenForGranted = map[string]string{
	"access.md":     "hostler tenant create eng/ci",
	"assertions.md": withShop,
	"directory.md":  withTenants,
	"sign-in.md":    withTenants,
	"simulate.md":   "hostler node set n3 --label rack=r1",
	"backup.md":     "mount -t tmpfs tmpfs /mnt; mkdir /mnt/backups",
	"commands.md":   withShop + "hostler image tag busybox migrate:7",
	"events.md":     withShop + withTenants,
	"garm.md":       "hostler token create runners --role leaser >token.txt",
	"gitlab.md":     withTenants,
	"grants.md":     withTenants,
	"identity.md":   withCA,
	"images.md":     withImages,
	"metrics.md":    withShop,
	"network.md":    withShop,
	"operating.md":  withShop + withTenants + "mount -t tmpfs tmpfs /mnt; mkdir /mnt/backups",
	"pools.md":      withPool,
	"rollouts.md":   withCanary,
	"scripts.md":    `printf 'FROM busybox\nCMD ["sleep", "infinity"]\n' >app/Dockerfile; hostler image build shop:1.7 app`,
	"upkeep.md":     withShop + "for name in web db dns; do hostler scale shop/$name 0; done",
}

// A perusal is one reader's way through a page, with a directory and a node of its own.
type perusal struct {
	t    *testing.T
	page manual.Page
	dir  string
	node *lab.Node
	// before is run when the node has started.
	before string
}

// TestTheManualsExamples runs or renders each block of each page, but for the guides' commands, which have tests of their own.
func TestTheManualsExamples(t *testing.T) {
	t.Parallel()
	pages, err := writtenPages()
	lab.Check(t, err)
	tests, template := testSources(t), readersFiles(t)
	for _, page := range pages {
		path, _ := filepath.Rel(lab.Source("."), page.Path)
		followed := strings.Contains(tests, `OpenGuide(t, "`+path+`")`)
		t.Run(strings.TrimPrefix(path, "docs/"), func(t *testing.T) {
			r := &perusal{t: t, page: page, dir: t.TempDir(), before: takenForGranted[filepath.Base(path)]}
			lab.Check(t, os.CopyFS(r.dir, os.DirFS(template)))
			for _, block := range page.Blocks {
				switch file := block.Options["file"]; {
				case !followed, block.Language != "console" && file == "":
					r.try(block)
				case block.Language == "yaml" && file == filepath.Base(file): // a guide's test may be in the soak
					if saved := r.save(file, block.Text); strings.HasPrefix(block.Text, "name:") {
						r.offline(saved, "render", "-f")
					}
				}
			}
		})
	}
}

// readersFiles returns a directory with the files that the pages name.
func readersFiles(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	lab.Check(t, os.CopyFS(dir, os.DirFS("testdata/manual")))
	lab.Check(t, os.CopyFS(dir+"/examples", os.DirFS(lab.Source("examples"))))
	script := exec.Command("sh", "-ec", `
		ssh-keygen -q -t ed25519 -N '' -f id_ed25519; cp id_ed25519.pub ops.pub; cp ops.pub 22.pub; cp ops.pub key.pub
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop -keyout key.pem -out fullchain.pem
		echo '#cloud-config' >db.cloud-init; for name in setup.sh krb5.conf aws.toml; do echo '#' >$name; done
		mkdir db bin; echo secret >db/password.txt
		cp "$0" busybox.tar; for name in make migrate; do printf '#!/bin/sh\n' >bin/$name; done; chmod +x bin/*; tar -rf busybox.tar ./bin/*`, lab.BusyboxTar())
	script.Dir = dir
	lab.Start(t, script).Wait().Want(0)
	return dir
}

func (r *perusal) try(block manual.Block) {
	r.t.Helper()
	r.t.Log(block.Place)
	switch block.Language {
	case "sh":
		r.commands(block)
	case "yaml":
		if _, each := block.Options["each"]; !each {
			r.document(block.Options["of"], block.Text)
			return
		}
		for line := range strings.Lines(block.Text) {
			r.document(block.Options["of"], line)
		}
	case "ts":
		r.offline(r.save(block.Options["file"], block.Text), "render", "-f")
	case "toml":
		r.settings(block)
	case "text": // what is printed
	default:
		r.t.Errorf("%s: no test runs a block that is fenced as %q", block.Place, block.Language)
	}
}

func (r *perusal) commands(block manual.Block) {
	r.t.Helper()
	var lines []string
	for _, line := range linesOf(r.t, block) {
		if line.rule() == nil {
			lines = append(lines, line.text)
		}
	}
	if lines != nil {
		r.shell(strings.Join(lines, "\n"))
	}
}

// shell runs a script as the admin of the node n3, which is 192.0.2.1.
func (r *perusal) shell(script string) {
	r.t.Helper()
	if r.node == nil {
		r.node = lab.NewHost(r.t).NewNode()
		r.node.Shell("ip link add lan type bridge; ip address add 192.0.2.1/24 dev lan; ip link set lan up; ip route add default via 192.0.2.254")
		r.node.UseBuildah().Up("--name", "n3").Must("image", "import", "busybox", r.dir+"/busybox.tar")
		newReceiver(r.t, r.node.Net(), "192.0.2.1:8000")
		if r.before != "" {
			r.shell(r.before)
		}
	}
	script = strings.NewReplacer(
		"/var/lib/hostler/admin.json", `"$HOSTLER_CONFIG"`, "HOSTLER_CONFIG=/etc/", "HOSTLER_CONFIG=etc/", "https://hooks.example.com", "http://192.0.2.1:8000",
		"login hostler.example.com", "login 192.0.2.1", "3f9c…e1", client.Fingerprints(configOf(r.t, r.node).CA)[0],
	).Replace(script)
	command := shellOn(r.node, r.dir, `dot() { cat; }; docker() { cat saved.tar; }; PASSWORD=secret; export BROWSER=true; `+script)
	lab.Start(r.t, command).Wait().Want(0)
}

func (r *perusal) save(name, text string) string {
	r.t.Helper()
	path := filepath.Join(r.dir, cmp.Or(name, "example.yaml"))
	lab.Check(r.t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// offline runs a command that needs no cluster on a file.
func (r *perusal) offline(path string, args ...string) {
	r.t.Helper()
	lab.Start(r.t, exec.Command(lab.Binary, append(args, path)...)).Wait().Want(0)
}

// document has a YAML block read as what its fence says that it is of.
func (r *perusal) document(of, text string) {
	r.t.Helper()
	key := strings.Fields(readFile(r.t, r.dir+"/ops.pub"))[1]
	text = strings.NewReplacer("AAAA…", key, "HEX", strings.Repeat("0", 128)).Replace(text)
	switch of {
	case "":
		r.offline(r.save("", r.completed(text)), "render", "-f")
	case "service":
		if !strings.HasPrefix(text, "image:") {
			text = "image: shop\n" + text
		}
		if strings.Contains(text, "console") || strings.Contains(text, "qcow2") {
			text = "kind: vm\n" + text
		}
		r.document("", "services:\n  web:\n    "+strings.ReplaceAll(text, "\n", "\n    "))
	case "compose":
		r.offline(r.save("other.compose.yaml", text), "render", "-f")
	case "scenario":
		r.offline(r.save("", text), "simulate", "-f")
	case "provider":
		_, err := blueprint.ReadProvider(strings.NewReader(text), "example.yaml", r.dir)
		lab.Check(r.t, err)
	case "forges":
		_, err := blueprint.ReadForges(strings.NewReader(text), "example.yaml", r.dir)
		lab.Check(r.t, err)
	case "adapter":
		r.save("", text)
		r.shell(`cp "$HOSTLER_CONFIG" cluster.json; CUSTOM_ENV_CI_JOB_ID=1 hostler gitlab config example.yaml`)
	case "workflow": // of a forge, which runs these lines
		var document yaml.Node
		lab.Check(r.t, yaml.Unmarshal([]byte(text), &document))
		lab.Contains(r.t, text, "hostler lease ")
		r.shell(withPool + regexp.MustCompile(`hostler lease .*`).FindString(text))
	default:
		r.t.Errorf("no test reads a file of=%s", of)
	}
}

// completed gives a part of a blueprint a name, and the workloads that it speaks of.
func (r *perusal) completed(text string) string {
	r.t.Helper()
	var parts map[string]yaml.Node
	lab.Check(r.t, yaml.Unmarshal([]byte(text), &parts))
	if _, ofTenants := parts["partitions"]; ofTenants {
		return text
	}
	if _, named := parts["name"]; !named {
		text = "name: shop\n" + text
	}
	var missing string
	for _, name := range []string{"web", "api", "db", "cache", "worker", "backup"} {
		if regexp.MustCompile(`[ \[]`+name+`[],}]`).MatchString(text) && !regexp.MustCompile(`(?m)^  `+name+`:`).MatchString(text) {
			missing += "  " + name + ": {image: shop}\n"
		}
	}
	if _, has := parts["services"]; has {
		return strings.Replace(text, "services:\n", "services:\n"+missing, 1)
	} else if missing == "" && len(parts) == 1 && parts["secrets"].Kind != 0 {
		missing = "  web: {image: shop}\n"
	}
	if missing != "" {
		text += "\nservices:\n" + missing
	}
	return text
}
