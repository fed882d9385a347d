package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/tarcopy"
)

func (a *app) image() *cobra.Command {
	return group("image", "Manage images",
		lister(a, "List images", (*client.Client).Images, "NAME DIGEST SIZE FORM SOURCE KEPT-ON AGE USED-BY", imageCells),
		&cobra.Command{
			Use: "pull NAME|URL", Short: "Fetch an image from its registry, or download it", Args: arity(1, 1), RunE: a.connected(a.pullImage),
			Example: "  hostler image pull nginx:1.27",
		},
		&cobra.Command{
			Use: "import NAME PATH", Short: "Store an OCI or Docker archive, a root directory or its tar, or a qcow2, raw or ISO disk; - for standard input",
			Example: "  hostler image import debian ./rootfs\n  hostler image import debian-12 debian-12-genericcloud-amd64.qcow2",
			Args:    arity(2, 2), RunE: a.connected(a.importImage),
		},
		&cobra.Command{
			Use: "tag NAME NEW", Short: "Give an image a further name, like debian:stable", Args: arity(2, 2), ValidArgsFunction: a.completeImages(),
			Example: "  hostler image tag db:v3 db:stable",
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
				image, err := c.TagImage(ctx, args[0], args[1])
				if err != nil {
					return err
				}
				return a.showImage(image)
			}),
		},
		a.buildImage(),
		a.exportImage(),
		&cobra.Command{
			Use: "rm NAME...", Short: "Remove images that no blueprint uses", Args: arity(1, math.MaxInt), ValidArgsFunction: a.completeImages(),
			Example: "  hostler image rm shop:5 shop:6",
			RunE:    a.connected(removeImages),
		})
}

func removeImages(ctx context.Context, c *client.Client, names []string) (err error) {
	images, _ := c.Images(ctx) // they serve only for a remark
	var removed []string
	for _, name := range names {
		failure := c.RemoveImage(ctx, name)
		if err = errors.Join(err, failure); failure == nil {
			removed = append(removed, name)
		}
	}
	for _, remark := range remainsOf(removed, images) {
		note("%s", remark)
	}
	return err
}

// remainsOf tells what one might think has gone with each removed name: the image's other names, and if no tag was given, the other tags.
func remainsOf(removed []string, before []api.Image) (remarks []string) {
	const most = 5
	digests, gone := map[string]string{}, map[string]bool{}
	for _, image := range before {
		digests[image.Name] = image.Digest
	}
	for _, name := range removed {
		gone[api.CanonicalImageName(name)] = true
	}
	for _, typed := range removed {
		name := api.CanonicalImageName(typed)
		stem, isLatest := strings.CutSuffix(name, ":latest")
		untagged := isLatest && !strings.HasSuffix(typed, ":latest")
		var left []string
		for _, image := range before {
			tag, alike := strings.CutPrefix(image.Name, stem+":")
			if !gone[image.Name] && (image.Digest == digests[name] || untagged && alike && !strings.Contains(tag, "/")) {
				left = append(left, image.Name)
			}
		}
		if len(left) > most {
			left = append(left[:most], fmt.Sprintf("and %d more that `hostler image ls` lists", len(left)-most))
		}
		if len(left) > 0 {
			remarks = append(remarks, fmt.Sprintf("%s is removed, but not %s", name, strings.Join(left, ", ")))
		}
	}
	return remarks
}

func imageCells(i api.Image) []string {
	return []string{i.Name, shortDigest(i.Digest), api.Size(i.Size).Rounded(), i.Form, string(i.Source), strings.Join(i.Nodes, ","), age(i.Updated), strings.Join(i.UsedBy, ",")}
}

func (a *app) showImage(image api.Image) error {
	return show(a, image, func() { say("%s %s", image.Name, image.Digest) })
}

func (a *app) pullImage(ctx context.Context, c *client.Client, args []string) error {
	image, warning, err := pull(ctx, c, args[0])
	if err != nil {
		return err
	}
	if warning != "" {
		note("warning: %s", warning)
	}
	return a.showImage(image)
}

// pull shows its progress.
func pull(ctx context.Context, c *client.Client, name string) (image api.Image, warning string, err error) {
	verb := "pulled"
	if source, err := api.ParseImageURL(name); err == nil {
		address, _, _ := strings.Cut(source.URL, "?")
		verb = path.Base(address) + ": downloaded"
	}
	var done, total atomic.Int64
	stop := newBoard().watch(func() []string {
		if total.Load() == 0 {
			return nil
		}
		return []string{fmt.Sprintf("%s %s of %s", verb, api.Size(done.Load()).Rounded(), api.Size(total.Load()).Rounded())}
	})
	defer stop()
	image, err = c.FollowPull(ctx, name, func(message api.PullProgress) {
		if warning = message.Warning; message.Image == nil {
			done.Store(message.Done)
			total.Store(message.Total)
		}
	})
	if err == nil {
		done.Store(total.Load())
	}
	return image, warning, err
}

// downloadFor pulls the URLs of a blueprint. The server would by itself, but could show no progress. It repeats the warnings.
func downloadFor(ctx context.Context, c *client.Client, spec api.Blueprint) error {
	defer func(tenant string) { c.Tenant = tenant }(c.Tenant)
	c.Tenant = cmp.Or(spec.Tenant, c.Tenant)
	urls := map[string]bool{}
	for _, workload := range spec.Workloads() {
		if api.IsImageURL(workload.Image) {
			urls[workload.Image] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(urls)) {
		if _, _, err := pull(ctx, c, name); err != nil {
			return fmt.Errorf("%w\nan image of %s is not available, so nothing was changed", err, spec.Name)
		}
	}
	return nil
}

// downloadForRun is downloadFor for one image, of which the server will say nothing.
func downloadForRun(ctx context.Context, c *client.Client, name string) error {
	if !api.IsImageURL(name) {
		return nil
	}
	_, warning, err := pull(ctx, c, name)
	if warning != "" {
		note("warning: %s", warning)
	}
	return err
}

func (a *app) importImage(ctx context.Context, c *client.Client, args []string) error {
	if err := api.CheckImageName(args[0]); err != nil {
		return badInput(err)
	}
	source, path, done, err := openInput(args[1])
	if err != nil {
		return err
	}
	defer done()
	var image api.Image
	send := func(archive io.Reader) (err error) {
		image, err = c.ImportImage(ctx, args[0], archive)
		return err
	}
	if isDirectory(source) {
		err = upload(0, func(w io.Writer) error { return tarcopy.PackRoot(w, path) }, send)
	} else {
		err = uploadFile(source, send)
	}
	if err != nil {
		return fmt.Errorf("import %s: %w", path, err)
	}
	if nodes, _ := c.Nodes(ctx); len(nodes) > 1 && len(image.Nodes) < 2 {
		note("warning: only one node keeps the image, because no other that is up could take a copy")
	}
	return a.showImage(image)
}

// diskEndings holds what a file's name asks for. Vendors publish both raw and qcow2 disks as .img.
var diskEndings = map[string]api.ExportFormat{".qcow2": api.ExportQcow2, ".raw": api.ExportRaw, ".iso": api.ExportISO, ".img": api.ExportDisk}

func (a *app) exportImage() *cobra.Command {
	command := &cobra.Command{
		Use: "export NAME FILE", Short: "Write an imported image as an OCI archive, or its root disk; - for standard output",
		Example: "  hostler image export db:v3 db.tar    # an OCI archive\n  hostler image export db:v3 db.qcow2  # the root disk alone",
		Args:    arity(2, 2), ValidArgsFunction: a.completeImages(),
	}
	disk := command.Flags().Bool("disk", false, "write the bare root disk (the default if FILE ends in .qcow2, .img, .raw or .iso)")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		name, path, format := args[0], args[1], api.ExportArchive
		if *disk {
			format = api.ExportDisk
		}
		return export(ctx, name, path, func(ctx context.Context) (io.ReadCloser, error) {
			return c.ExportImage(ctx, name, cmp.Or(diskEndings[strings.ToLower(filepath.Ext(path))], format))
		})
	})
	return command
}
