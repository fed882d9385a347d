package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/negotiate"
	"github.com/hostler/hostler/internal/ticket"
)

const maxDepositFile = 16 * api.MiB

func (a *app) ticket() *cobra.Command {
	list := lister(a, "List the deposits, with their expiry and who uses them", (*client.Client).Tickets, "PRINCIPAL SOURCE EXPIRES FINAL BY USED-BY PROBLEM", func(t api.Ticket) []string {
		return []string{t.Principal, t.Source, momentOf(t.Expires), momentOf(t.Final), t.By, strings.Join(t.UsedBy, ","), t.Problem}
	})
	remove := &cobra.Command{
		Use: "rm PRINCIPAL", Short: "Remove a deposit", Example: "  hostler ticket rm alice@EXAMPLE.COM", Args: arity(1, 1),
		ValidArgsFunction: completeNames(a, (*client.Client).Tickets, func(t api.Ticket) string { return t.Principal }),
	}
	force := remove.Flags().Bool("force", false, "remove it though it is in use, and take it from the instances that have it")
	remove.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		if err := api.CheckPrincipal(args[0]); err != nil {
			return badInput(err)
		}
		return c.RemoveTicket(ctx, args[0], *force)
	})
	return group("ticket", "Deposit Kerberos tickets for workloads", a.addTicket(), list, remove, a.ticketRealm())
}

func (a *app) addTicket() *cobra.Command {
	command := &cobra.Command{
		Use: "add [PRINCIPAL] [--cache FILE | --keytab FILE]", Short: "Deposit your forwardable ticket, or a keytab, in place of any earlier one", Args: arity(0, 1),
		Example: "  hostler ticket add  # after kinit -f -r 7d\n  hostler ticket add etl@EXAMPLE.COM --keytab etl.keytab",
	}
	cache := command.Flags().String("cache", "", "a ticket cache (default: the one that KRB5CCNAME or krb5.conf names)")
	keytab := command.Flags().String("keytab", "", "a keytab, with which tickets are obtained for as long as its key is valid")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		var principal string
		if len(args) > 0 {
			principal, err = args[0], api.CheckPrincipal(args[0])
		}
		var deposit api.Deposit
		switch changed := command.Flags().Changed; {
		case err != nil:
		case changed("cache") && changed("keytab"):
			err = errors.New("give --cache or --keytab, and not both")
		case changed("cache") && *cache == "", changed("keytab") && *keytab == "": // a variable that is not set must not deposit one's own ticket
			err = errors.New("the name of the file is empty; give one, or leave the flag out")
		case changed("keytab"):
			principal, deposit.Keytab, err = readKeytabDeposit(*keytab, principal)
		default:
			principal, deposit.Cache, err = readCacheDeposit(cmp.Or(*cache, negotiate.UserCache()), principal)
		}
		if err = cmp.Or(err, api.CheckPrincipal(principal)); err != nil {
			return badInput(err)
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			added, err := c.AddTicket(ctx, principal, deposit)
			if err != nil {
				return err
			}
			return show(a, added, func() {
				note("deposited the %s of %s in the tenant %s%s", added.Source, added.Principal, added.Tenant, outlookOf(added))
			})
		})(command, args)
	}
	return command
}

func outlookOf(t api.Ticket) string {
	switch {
	case t.Final.IsZero():
		return ""
	case t.Final.After(t.Expires):
		return "; it is renewed until " + momentOf(t.Final)
	}
	return "; it ends at " + momentOf(t.Final) + ", and one from `kinit -f -r 7d` would be renewed"
}

// readKeytabDeposit returns only the keys of one principal, so that no others are sent.
func readKeytabDeposit(path, principal string) (string, []byte, error) {
	content, err := readSmallFile(strings.TrimPrefix(path, "FILE:"), maxDepositFile)
	if err != nil {
		return "", nil, err
	}
	keytab, err := ticket.ReadKeytab(content, principal)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", path, err)
	}
	content, err = keytab.Bytes()
	return keytab.Principal, content, err
}

// readCacheDeposit returns only the ticket-granting ticket.
func readCacheDeposit(name, principal string) (string, []byte, error) {
	path, err := cacheFile(name)
	if err != nil {
		return "", nil, err
	}
	content, err := readSmallFile(path, maxDepositFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil, fmt.Errorf("there is no ticket cache %s; get one with `kinit -f -r 7d -c %[1]s`, or name another with --cache", path)
	} else if err != nil {
		return "", nil, err
	}
	found, err := ticket.ReadCache(content)
	if err == nil && principal != "" && found.Principal != principal {
		err = fmt.Errorf("it is the cache of %.255q, and not of %s; name another with --cache, or leave the principal out", found.Principal, principal)
	}
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", path, err)
	}
	return found.Principal, found.Cache(), nil
}

// cacheFile returns the file of a cache that is named as in KRB5CCNAME.
func cacheFile(name string) (string, error) {
	switch kind, rest, _ := strings.Cut(name, ":"); kind {
	case "FILE":
		return rest, nil
	case "DIR":
		if path, one := strings.CutPrefix(rest, ":"); one {
			return path, nil
		}
		primary, _ := os.ReadFile(filepath.Join(rest, "primary")) // without it, the name is the usual one
		return filepath.Join(rest, cmp.Or(strings.TrimSpace(string(primary)), "tkt")), nil
	case "KEYRING", "KCM", "API", "MSLSA", "MEMORY":
		return "", fmt.Errorf("a cache of the type %s cannot be read; get a ticket into a file with `kinit -f -r 7d -c FILE`, and give that with --cache", kind)
	}
	return name, nil
}

func (a *app) ticketRealm() *cobra.Command {
	names := completeNames(a, (*client.Client).TicketRealms, func(r api.TicketRealm) string { return r.Name })
	list := lister(a, "List the realms", (*client.Client).TicketRealms, "REALM KDCS", func(r api.TicketRealm) []string { return []string{r.Name, strings.Join(r.KDCs, ",")} })
	return group("realm", "Say where tickets are renewed, as a cluster admin", &cobra.Command{
		Use: "set REALM KDC...", Short: "Name a realm's KDCs, each as HOST or HOST:PORT", Args: arity(2, 100), ValidArgsFunction: names,
		Example: "  hostler ticket realm set EXAMPLE.COM kdc1.example.com kdc2.example.com",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			realm, err := api.TicketRealm{Name: args[0], KDCList: api.KDCList{KDCs: args[1:]}}.Checked()
			if err != nil {
				return badInput(err)
			}
			return c.SetTicketRealm(ctx, realm)
		}),
	}, list, a.simple("rm REALM", "Remove a realm that has no deposits", "  hostler ticket realm rm EXAMPLE.COM", names, (*client.Client).RemoveTicketRealm))
}
