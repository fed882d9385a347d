package cli

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/tarcopy"
)

// splitPlace reads REF:PATH. The ref is empty for a local path, which can always be written as ./PATH.
func splitPlace(place string) (ref, path string) {
	// A ref has a colon of its own if it names a tenant.
	at := strings.Index(place, ":/")
	if at < 0 {
		at = strings.Index(place, ":")
	}
	if at <= 0 || filepath.IsAbs(place) || strings.HasPrefix(place, ".") {
		return "", place
	}
	return place[:at], place[at+1:]
}

func (a *app) cp() *cobra.Command {
	return &cobra.Command{
		Use: "cp SOURCE DESTINATION", Short: "Copy a file or a directory into or out of an instance", Args: arity(2, 2),
		Long: "Copy a file or a directory into or out of an instance, as cp -r does. One side is REF:PATH. Files that go in\n" +
			"belong to the instance's user. A file that is replaced keeps its mode, except that copying in can make it executable.",
		Example: "  hostler cp ./index.html shop/web-0:/var/www/html/\n  hostler cp shop/db:/var/lib/redis ./backup",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			fromRef, from := splitPlace(args[0])
			toRef, to := splitPlace(args[1])
			if (fromRef == "") == (toRef == "") || from == "" || to == "" {
				return badInputf("one side must be a local path and the other REF:PATH, like shop/web-0:/etc/hosts")
			}
			if toRef != "" {
				return copyIn(ctx, c, from, toRef, to)
			}
			return copyOut(ctx, c, fromRef, from, to)
		}),
	}
}

func copyIn(ctx context.Context, c *client.Client, local, ref, path string) error {
	if _, err := os.Stat(local); err != nil {
		return badInput(err)
	}
	instance, err := pickInstance(ctx, c, ref)
	if err != nil {
		return err
	}
	return upload(0, func(w io.Writer) error { return tarcopy.Pack(w, local) }, func(archive io.Reader) error { return c.Upload(ctx, instance.ID, path, archive) })
}

func copyOut(ctx context.Context, c *client.Client, ref, path, local string) error {
	instance, err := pickInstance(ctx, c, ref)
	if err != nil {
		return err
	}
	archive, err := c.Download(ctx, instance.ID, path)
	if err != nil {
		return err
	}
	defer archive.Close()
	return download(newBoard(), archive, func(archive io.Reader) error { return tarcopy.Receive(archive, path, local) })
}
