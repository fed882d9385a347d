package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

const (
	topHeadings = "KIND NAME CPU CPU% MEMORY MEMORY% IN/S OUT/S NOTE"
	topEvery    = 2 * time.Second
)

var (
	topKinds  = []string{"nodes", "tenants", "pools", "instances"}
	topOrders = []string{"cpu", "memory", "network", "name"}
)

func (a *app) top() *cobra.Command {
	command := &cobra.Command{
		Use: "top [REF]", Short: "Show what nodes, tenants, pools and instances use, the busiest first", Args: arity(0, 1), ValidArgsFunction: a.completeRefs(1),
		Long: "Show what nodes, tenants, pools and instances use. CPU is in cores, and the percentages are of what is reserved, or of a\n" +
			"node's whole machine. On a terminal it goes on until q is pressed, and c, m, n and a sort by CPU, memory, network and name.",
		Example: "  hostler top\n  hostler top shop/web --sort memory\n  hostler top --only nodes -o json",
	}
	var filter client.UsageFilter
	only := command.Flags().String("only", "", "nodes, tenants, pools or instances")
	once := command.Flags().Bool("once", false, "print one table, even on a terminal")
	command.Flags().StringVar(&filter.Sort, "sort", "cpu", "cpu, memory, network or name")
	command.Flags().StringVar(&filter.Node, "node", "", "only this node, and the instances on it")
	_ = command.RegisterFlagCompletionFunc("only", cobra.FixedCompletions(topKinds, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions(topOrders, cobra.ShellCompDirectiveNoFileComp))
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		filter.Ref, filter.Within, filter.Subject = optional(args), cmp.Or(c.Tenant, "*"), api.Subject(strings.TrimSuffix(*only, "s"))
		switch {
		case *only != "" && !slices.Contains(topKinds, string(filter.Subject)+"s"):
			return badInputf("--only %q: use nodes, tenants, pools or instances", *only)
		case !slices.Contains(topOrders, filter.Sort):
			return badInputf("--sort %q: use cpu, memory, network or name", filter.Sort)
		case a.format == formatText && !*once && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb":
			return watchUsage(ctx, c, filter)
		}
		consumers, err := c.Usage(ctx, filter)
		if err != nil {
			return err
		}
		return showTable(a, consumers, topHeadings, consumerCells)
	})
	return command
}

func consumerCells(c api.Consumer) []string {
	name, remark := c.Name, counted(c.Instances, "instance")
	if c.Tenant != "" {
		name = c.Tenant + ":" + name
	}
	if p := c.Pool; p != nil {
		remark = fmt.Sprintf("%d ready, %d starting, %d leased, %d waiting", p.Ready, p.Starting, p.Leased, p.Waiting)
		if w := p.Waits; w != nil && w.Hits+w.Misses > 0 {
			remark += fmt.Sprintf("; %s hits, p90 wait %s", percent(float64(w.Hits)/float64(w.Hits+w.Misses+w.Abandoned)), took(time.Duration(w.P90*float64(time.Second))))
		}
	} else if c.Subject == api.SubjectInstance {
		remark = "on " + c.Node
	}
	if c.CPUUsed == nil {
		return []string{string(c.Subject), name, "", "", "", "", "", "", remark}
	}
	part := func(used, whole float64) string {
		if whole == 0 {
			return ""
		}
		return percent(used / whole)
	}
	return []string{
		string(c.Subject), name, fmt.Sprintf("%.3f", *c.CPUUsed), part(*c.CPUUsed, c.CPU), c.MemoryUsed.Rounded(), part(float64(*c.MemoryUsed), float64(c.Memory)),
		api.Size(*c.NetworkIn).Rounded(), api.Size(*c.NetworkOut).Rounded(), remark,
	}
}

// watchUsage draws on the terminal's other screen, and leaves the terminal as it was. Only the first answer's failure ends it.
func watchUsage(ctx context.Context, c *client.Client, filter client.UsageFilter) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	_, filter.Limit = screenSize()
	consumers, err := c.Usage(ctx, filter)
	if err != nil {
		return err
	}
	if cooked, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), cooked) }()
	}
	fmt.Print("\x1b[?1049h\x1b[?25l")
	defer fmt.Print("\x1b[?25h\x1b[?1049l")
	orders := make(chan string, 1)
	go readTopKeys(orders, stop)
	var stale string
	for c.Stale = func(reason string) { stale = reason }; ; {
		status := fmt.Sprintf("%s  by %s  (c, m, n, a: sort; q: quit)", time.Now().Format(time.TimeOnly), filter.Sort)
		if err != nil {
			stale = err.Error()
		}
		if stale != "" {
			status = "out of date: " + stale
		}
		drawUsage(status, consumers)
		select {
		case <-ctx.Done():
			return nil
		case filter.Sort = <-orders:
		case <-time.After(topEvery):
		}
		_, filter.Limit = screenSize()
		var fresh []api.Consumer
		stale = ""
		if fresh, err = c.Usage(ctx, filter); err == nil {
			consumers = fresh
		}
	}
}

func readTopKeys(orders chan<- string, quit func()) {
	for key := make([]byte, 1); stdinIsTerminal(); {
		if _, err := os.Stdin.Read(key); err != nil || strings.IndexByte("qQ\x03\x04", key[0]) >= 0 {
			quit()
			return
		}
		if at := strings.IndexByte("cmna", key[0]); at >= 0 {
			select {
			case orders <- topOrders[at]:
			default: // the server is slow, and q must still be read
			}
		}
	}
}

func screenSize() (columns, rows int) {
	if columns, rows, err := term.GetSize(int(os.Stdout.Fd())); err == nil && columns > 0 && rows > 0 {
		return columns, rows
	}
	return 80, 24
}

// shareRows keeps so many consumers, taking the next of each subject in turn, so that a thousand nodes hide no instance.
func shareRows(consumers []api.Consumer, rows int) (kept []api.Consumer) {
	have, granted := map[api.Subject]int{}, map[api.Subject]int{}
	for _, c := range consumers {
		have[c.Subject]++
	}
	for rows = min(rows, len(consumers)); rows > 0; {
		for _, subject := range []api.Subject{api.SubjectInstance, api.SubjectNode, api.SubjectTenant, api.SubjectPool} {
			if rows > 0 && granted[subject] < have[subject] {
				granted[subject]++
				rows--
			}
		}
	}
	for _, c := range consumers {
		if granted[c.Subject]--; granted[c.Subject] >= 0 {
			kept = append(kept, c)
		}
	}
	return kept
}

func drawUsage(status string, consumers []api.Consumer) {
	columns, rows := screenSize()
	consumers = shareRows(consumers, rows-2)
	screen := []string{printable(status)}
	screen = append(screen, tabulate(consumers, topHeadings, consumerCells)...)
	for at, line := range screen {
		screen[at] = string([]rune(line)[:min(len([]rune(line)), columns-1)])
		style := map[bool]string{true: "1"}[at == 1]
		// Only a node is short of something when its figure is near the whole. An instance may use more CPU than it reserves.
		if at > 1 {
			if c := consumers[at-2]; c.Subject == api.SubjectNode && c.CPUUsed != nil && (*c.CPUUsed > 0.9*c.CPU || *c.MemoryUsed > c.Memory/10*9) {
				style = "33"
			}
		}
		if style != "" && os.Getenv("NO_COLOR") == "" {
			screen[at] = "\x1b[" + style + "m" + screen[at] + "\x1b[0m"
		}
	}
	fmt.Print("\x1b[H" + strings.Join(screen, "\x1b[K\r\n") + "\x1b[J")
}
