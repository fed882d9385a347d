package cli

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/client"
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
		Example: "  hostler cp ./index.html shop/web-0:/var/www/html/\n  hostler cp shop/db:/var/lib/redis ./backup",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			fromRef, from := splitPlace(args[0])
			toRef, to := splitPlace(args[1])
			if (fromRef == "") == (toRef == "") || from == "" || to == "" {
				return badInputf("one side must be a local path and the other REF:PATH, like shop/web-0:/etc/hosts")
			}
			instance, err := pickInstance(ctx, c, fromRef+toRef)
			if err != nil {
				return err
			}
			if toRef != "" {
				if _, err := os.Stat(from); err != nil {
					return badInput(err)
				}
				return c.Put(ctx, instance.ID, from, to)
			}
			return c.Get(ctx, instance.ID, from, to)
		}),
	}
}
