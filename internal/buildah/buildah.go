// Package buildah builds Dockerfiles on the client, and stores the results in a cluster.
package buildah

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// A builder builds a set of images, each once.
type builder struct {
	client *client.Client
	log    io.Writer
	// scratch is a directory for the archives on their way.
	scratch string
	// waiting holds the builds that have not begun, and images what the cluster has, both by canonical name.
	waiting map[string]api.Dockerfile
	images  map[string]api.Image
}

// Build builds images and imports them, by their canonical names. One may be the base of another. buildah's output goes to log.
func Build(ctx context.Context, c *client.Client, builds map[string]api.Dockerfile, log io.Writer) (map[string]api.Image, error) {
	if _, err := exec.LookPath("buildah"); err != nil {
		return nil, errors.New("building an image needs buildah, which runs on Linux; install it (apt install buildah), or build elsewhere and use `hostler image import`")
	}
	images, err := c.Images(ctx)
	if err != nil {
		return nil, err
	}
	b := builder{client: c, log: log, waiting: maps.Clone(builds), images: map[string]api.Image{}}
	for _, image := range images {
		if image.Imported {
			b.images[image.Name] = image
		}
	}
	if b.scratch, err = os.MkdirTemp("", "hostler-build-"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(b.scratch)
	built := map[string]api.Image{}
	for _, name := range slices.Sorted(maps.Keys(builds)) {
		if err := b.ensure(ctx, name); err != nil {
			return nil, err
		}
		built[name] = b.images[name]
	}
	return built, nil
}

// ensure builds an image if it is one of those that wait.
func (b *builder) ensure(ctx context.Context, name string) error {
	build, waits := b.waiting[name]
	if !waits {
		return nil
	}
	delete(b.waiting, name)
	id, err := b.build(ctx, name, build)
	if err == nil {
		err = b.store(ctx, name, id)
	}
	if err != nil {
		return fmt.Errorf("build %s: %w", name, err)
	}
	return nil
}

// build returns the ID of the result in buildah's storage.
func (b *builder) build(ctx context.Context, name string, build api.Dockerfile) (string, error) {
	text, err := ReadDockerfile(build)
	if err != nil {
		return "", err
	}
	// The OCI format would drop SHELL. A network of its own would have buildah change the client's firewall.
	idFile := filepath.Join(b.scratch, "id")
	args := []string{"build", "--layers", "--force-rm", "--format=docker", "--network=host", "--iidfile=" + idFile}
	written := bases(text, build.Args)
	for _, word := range slices.Sorted(maps.Keys(written)) {
		base, err := b.base(ctx, written[word])
		if err != nil {
			return "", err
		}
		// Some versions of buildah look a base up before they fill in its arguments, and some after.
		for _, key := range slices.Compact([]string{word, written[word]}) {
			if base != written[word] {
				args = append(args, "--build-context="+key+"=container-image://"+base)
			}
		}
	}
	file := dockerfilePath(build)
	if keyed := keyedByArgs(text, build.Args); build.Text != "" || keyed != text {
		if own := ownIgnoreFile(file); build.Text == "" && own != "" {
			args = append(args, "--ignorefile="+own) // buildah looks for it beside the file that it is given
		}
		file = filepath.Join(b.scratch, "Dockerfile")
		if err := os.WriteFile(file, []byte(keyed), 0o600); err != nil {
			return "", err
		}
	}
	fmt.Fprintf(b.log, "building %s from %s\n", name, build.Context)
	command := buildah(ctx, slices.Concat(args, flags(build), []string{"--file=" + file, build.Context})...)
	command.Stdout, command.Stderr = b.log, b.log
	if err := command.Run(); err != nil {
		return "", fmt.Errorf("buildah has failed (%w); its output is above", cmp.Or(ctx.Err(), err))
	}
	id, err := os.ReadFile(idFile)
	return strings.TrimPrefix(strings.TrimSpace(string(id)), "sha256:"), err
}

func flags(build api.Dockerfile) (args []string) {
	// crun, which is buildah's default, refuses a machine with both versions of cgroups.
	if runc, err := exec.LookPath("runc"); err == nil && os.Getenv("BUILDAH_RUNTIME") == "" {
		args = append(args, "--runtime="+runc)
	}
	if build.Target != "" {
		args = append(args, "--target="+build.Target)
	}
	if build.Platform != "" {
		args = append(args, "--platform="+build.Platform)
	}
	if build.NoCache {
		args = append(args, "--no-cache")
	}
	for _, name := range slices.Sorted(maps.Keys(build.Args)) {
		args = append(args, "--build-arg="+name+"="+build.Args[name])
	}
	for id, source := range build.Secrets {
		if source.Env != "" {
			args = append(args, "--secret=id="+id+",env="+source.Env)
		} else {
			args = append(args, "--secret=id="+id+",src="+source.Path)
		}
	}
	return args
}

// localName is what buildah's storage calls an image of a cluster, so that it travels neither way twice.
func localName(image api.Image) string {
	return "localhost/hostler:" + strings.TrimPrefix(image.Digest, "sha256:")
}

// base returns what buildah is to take for a name in a Dockerfile: the cluster's image, its own, or else a registry's.
func (b *builder) base(ctx context.Context, name string) (string, error) {
	canonical := api.CanonicalImageName(name)
	if err := b.ensure(ctx, canonical); err != nil {
		return "", err
	}
	if image, imported := b.images[canonical]; imported {
		if localID(ctx, localName(image)) == "" {
			if err := b.fetch(ctx, image); err != nil {
				return "", fmt.Errorf("fetch %s from the cluster: %w", name, err)
			}
		}
		return localName(image), nil
	}
	// Unlike Docker, buildah does not take a short name to be Docker Hub's.
	if full, err := reference.ParseNormalizedNamed(name); err == nil && localID(ctx, name) == "" {
		return full.String(), nil
	}
	return name, nil
}

func (b *builder) fetch(ctx context.Context, image api.Image) error {
	if image.Form != "layers" {
		return errors.New("it holds a VM's disk; name a container's image")
	}
	content, err := b.client.ExportImage(ctx, image.Name, api.ExportArchive)
	if err != nil {
		return err
	}
	defer content.Close()
	archive, err := os.Create(filepath.Join(b.scratch, "base.tar"))
	if err != nil {
		return err
	}
	defer os.RemoveAll(archive.Name())
	_, err = io.Copy(archive, content)
	if err = errors.Join(err, archive.Close()); err != nil {
		return err
	}
	id, err := output(ctx, "pull", "--quiet", "oci-archive:"+archive.Name())
	if err != nil {
		return err
	}
	if steps, _ := output(ctx, "inspect", "--type=image", "--format={{len .OCIv1.History}}", id); steps != "0" {
		_, err = output(ctx, "tag", id, localName(image))
		return err
	}
	// buildah cannot add layers to an image that has no history, as an imported root has not. Committing it gives it one.
	container, err := output(ctx, "from", "--quiet", id)
	if err == nil {
		_, err = output(ctx, "commit", "--quiet", "--rm", "--squash", "--format=docker", container, localName(image))
	}
	return err
}

// store imports a result, unless the cluster has it under that name.
func (b *builder) store(ctx context.Context, name, id string) error {
	if image, found := b.images[name]; found && len(image.Nodes) > 0 && localID(ctx, localName(image)) == id {
		return nil
	}
	path := filepath.Join(b.scratch, "result.tar")
	defer os.RemoveAll(path)
	if _, err := output(ctx, "push", "--quiet", id, "oci-archive:"+path); err != nil {
		return err
	}
	archive, err := os.Open(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	if b.images[name], err = b.client.ImportImage(ctx, name, archive); err == nil {
		_, err = output(ctx, "tag", id, localName(b.images[name]))
	}
	return err
}

// localID returns "" for an image that buildah does not have.
func localID(ctx context.Context, name string) string {
	id, _ := output(ctx, "inspect", "--type=image", "--format={{.FromImageID}}", name)
	return id
}

// buildah returns a command that is given time to remove its containers when it is interrupted.
func buildah(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "buildah", args...)
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(os.Interrupt) }, 10*time.Second
	return command
}

func output(ctx context.Context, args ...string) (string, error) {
	var complaint bytes.Buffer
	command := buildah(ctx, args...)
	command.Stderr = &complaint
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("buildah %s: %w: %s", args[0], err, strings.TrimSpace(complaint.String()))
	}
	return strings.TrimSpace(string(out)), nil
}
