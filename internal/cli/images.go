package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/tarcopy"
)

func (a *app) image() *cobra.Command {
	return group("image", "Manage images",
		lister(a, "List images", (*client.Client).Images, "NAME DIGEST SIZE SOURCE KEPT-ON AGE USED-BY", imageCells),
		&cobra.Command{Use: "pull NAME", Short: "Fetch an image from its registry", Args: arity(1, 1), RunE: a.connected(a.pullImage)},
		&cobra.Command{
			Use: "import NAME PATH", Short: "Store an OCI or Docker archive, a root directory or its tar, or a qcow2, raw or ISO disk; - for standard input",
			Args: arity(2, 2), RunE: a.connected(a.importImage),
		},
		&cobra.Command{
			Use: "rm NAME...", Short: "Remove images that no blueprint uses", Args: arity(1, math.MaxInt), ValidArgsFunction: a.completeImages(),
			RunE: a.connected(func(ctx context.Context, c *client.Client, names []string) (err error) {
				for _, name := range names {
					err = errors.Join(err, c.RemoveImage(ctx, name))
				}
				return err
			}),
		})
}

func imageCells(i api.Image) []string {
	source := map[bool]string{true: "import", false: "registry"}[i.Imported]
	return []string{i.Name, shortDigest(i.Digest), api.Size(i.Size).Rounded(), source, strings.Join(i.Nodes, ","), age(i.Updated), strings.Join(i.UsedBy, ",")}
}

func (a *app) showImage(image api.Image) error {
	return show(a, image, func() { say("%s %s", image.Name, image.Digest) })
}

func (a *app) pullImage(ctx context.Context, c *client.Client, args []string) error {
	var done, total atomic.Int64
	stop := watch(func() []string {
		if total.Load() == 0 {
			return nil
		}
		return []string{fmt.Sprintf("pulled %s of %s", api.Size(done.Load()).Rounded(), api.Size(total.Load()).Rounded())}
	})
	image, err := c.PullImage(ctx, args[0], func(sofar, all int64) {
		done.Store(sofar)
		total.Store(all)
	})
	if err == nil {
		done.Store(total.Load())
	}
	if stop(); err != nil {
		return err
	}
	return a.showImage(image)
}

func (a *app) importImage(ctx context.Context, c *client.Client, args []string) error {
	name, path := args[0], args[1]
	if err := api.CheckImageName(name); err != nil {
		return badInput(err)
	}
	source, isDir := os.Stdin, false
	if path != "-" {
		var err error
		if source, err = os.Open(path); err != nil {
			return badInput(err)
		}
		defer source.Close()
		info, err := source.Stat()
		isDir = err == nil && info.IsDir()
	}
	var image api.Image
	err := tarcopy.Send(func(w io.Writer) error {
		if isDir {
			return tarcopy.PackRoot(w, path)
		}
		_, err := io.Copy(w, source)
		return err
	}, func(archive io.Reader) (err error) {
		image, err = c.ImportImage(ctx, name, archive)
		return err
	})
	if err != nil {
		return fmt.Errorf("import %s: %w", path, err)
	}
	if nodes, _ := c.Nodes(ctx); len(nodes) > 1 && len(image.Nodes) < 2 {
		note("warning: only one node keeps the image, because no other that is up could take a copy")
	}
	return a.showImage(image)
}
