package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/machine"
)

func (a *app) route() *cobra.Command {
	return group("route", "List HTTP routes, and say where their certificates are ordered",
		lister(a, "List routes, with their certificates and what is wrong", (*client.Client).Routes, "HOST PATH SERVICE PORT READY TLS EXPIRES PROBLEM", func(r api.RouteStatus) []string {
			var expires string
			if !r.Expires.IsZero() {
				expires = r.Expires.Format(time.DateOnly)
			}
			return []string{r.Host, r.Path, r.Blueprint + "/" + r.Workload, strconv.Itoa(r.Port), strconv.Itoa(r.Ready), r.TLS.Describe(), expires, r.Problem}
		}),
		a.acme(),
		&cobra.Command{
			Use: "retry", Short: "Order again, now, the certificates whose orders have failed", Args: arity(0, 0),
			RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
				settings, err := c.ACME(ctx)
				if err != nil {
					return err
				}
				return c.SetACME(ctx, settings)
			}),
		})
}

func (a *app) acme() *cobra.Command {
	var settings api.ACME
	command := &cobra.Command{
		Use: "acme [--directory URL --email ADDRESS [--ca FILE]]", Short: "Show or set the ACME service for `tls: auto`; setting it accepts the service's terms", Args: arity(0, 0),
	}
	flags := command.Flags()
	flags.StringVar(&settings.Directory, "directory", "", "the URL of the service's directory")
	flags.StringVar(&settings.Email, "email", "", "the contact of the cluster's account")
	caPath := flags.String("ca", "", "a PEM file with the authority of the directory's own certificate (default: the system's)")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) (err error) {
		if !flags.Changed("directory") && !flags.Changed("email") && !flags.Changed("ca") {
			if settings, err = c.ACME(ctx); err != nil {
				return err
			}
			return showDocument(a, settings)
		}
		if flags.Changed("ca") {
			if settings.CA, err = readAuthority(*caPath); err != nil {
				return badInputf("--ca: %w", err)
			}
		}
		if faults := settings.Validate(); len(faults) > 0 {
			return badInputf("--%w", faults[0])
		}
		return c.SetACME(ctx, settings)
	})
	return command
}

func readAuthority(path string) (string, error) {
	const limit = 256 << 10
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err == nil && (len(content) == 0 || len(content) > limit) {
		err = fmt.Errorf("%s is empty or over 256 KiB; give a PEM file with the one authority", path)
	}
	return strings.TrimPrefix(string(content), "\ufeff"), err
}

func ingressFlags(command *cobra.Command, config *machine.Config) {
	command.Flags().IntVar(&config.Ingress.HTTP, "http-port", api.DefaultHTTPPort, "where the node serves routes while there are any; 0 for nowhere")
	command.Flags().IntVar(&config.Ingress.HTTPS, "https-port", api.DefaultHTTPSPort, "the same for HTTPS")
}

func checkIngressPorts(config machine.Config) error {
	_, listen, _ := net.SplitHostPort(config.Listen)
	own, _ := strconv.Atoi(listen)
	switch http, https := config.Ingress.HTTP, config.Ingress.HTTPS; {
	case min(http, https) < 0 || max(http, https) > 65535:
		return fmt.Errorf("--http-port %d, --https-port %d: use 1 to 65535, or 0 for none", http, https)
	case http != 0 && http == https:
		return fmt.Errorf("--http-port and --https-port are both %d; give each its own", http)
	case own != 0 && (own == http || own == https):
		return fmt.Errorf("--listen has port %d, which is for routes; change it, or --http-port or --https-port", own)
	}
	return nil
}
