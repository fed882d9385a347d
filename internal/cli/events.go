package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

func describeEvent(event api.Event) string {
	text := fmt.Sprintf("%s  %-7s  %s: %s", event.Time.Local().Format(time.DateTime), event.Severity, event.Object, event.Message)
	if event.Repeats > 0 {
		text += fmt.Sprintf(" (and %d like it)", event.Repeats)
	}
	return text
}

// chooseEvents adds the flags that fill in a choice.
func chooseEvents(command *cobra.Command, choice *api.EventChoice) {
	flags := command.Flags()
	flags.StringSliceVar(&choice.Codes, "code", nil, "only these codes, or patterns like 'node.*'")
	flags.StringVar((*string)(&choice.Severity), "severity", "", "at least this: info, warning or error")
	flags.BoolVar(&choice.Echoes, "echoes", false, "also those that are routine or follow from others")
	var codes []string
	for _, kind := range api.EventKinds() {
		codes = append(codes, kind.Code())
	}
	_ = command.RegisterFlagCompletionFunc("code", cobra.FixedCompletions(codes, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("severity", cobra.FixedCompletions([]string{"info", "warning", "error"}, cobra.ShellCompDirectiveNoFileComp))
}

func (a *app) events() *cobra.Command {
	const mostNewest = 5000
	command := &cobra.Command{
		Use: "events [REF]", Short: "List what has happened, oldest first", Args: arity(0, 1), ValidArgsFunction: a.completeRefs(2),
		Example: "  hostler events shop/web-0\n  hostler events --within '*' --severity warning --since 24h\n  hostler events -f --code 'node.*'",
	}
	var filter api.EventFilter
	chooseEvents(command, &filter.EventChoice)
	flags := command.Flags()
	flags.StringVar(&filter.Within, "within", "", "those of this tenant and all below it, or with * all that you may see")
	since := flags.String("since", "", "start at a time, like 2026-01-31T09:00:00Z, or so long ago, like 10m")
	tail := flags.IntP("tail", "n", 0, "start with only so many of the last")
	follow := flags.BoolP("follow", "f", false, "go on with new events; JSON is then one object a line")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) (err error) {
		filter.Ref = optional(args)
		if filter.Since, err = parseMoment("since", *since); err != nil {
			return err
		}
		if err := filter.Check(); err != nil {
			return badInput(err)
		}
		if flags.Changed("tail") && (*tail < 1 || *tail > mostNewest) {
			return badInputf("--tail %d: give a number from 1 to %d", *tail, mostNewest)
		}
		var events []api.Event
		switch {
		case *tail > 0:
			events, err = c.NewestEvents(ctx, filter, *tail, 0)
			slices.Reverse(events)
		case *follow:
			_, err = c.Version(ctx) // following would wait for a server that is not there
		default:
			events, err = c.FindEvents(ctx, filter)
		}
		if err != nil {
			return err
		}
		if *follow {
			return a.followEvents(ctx, c, filter, events)
		}
		return show(a, events, func() {
			for _, event := range events {
				say("%s", spellEvent(filter, event))
			}
		})
	})
	return command
}

// spellEvent names the tenant where there may be several.
func spellEvent(filter api.EventFilter, event api.Event) string {
	if filter.Within != "" && event.Tenant != "" {
		event.Object = event.Tenant + ":" + event.Object
	}
	return describeEvent(event)
}

// followEvents starts with the first of some events, or with the oldest that is kept.
func (a *app) followEvents(ctx context.Context, c *client.Client, filter api.EventFilter, first []api.Event) error {
	var after uint64
	if len(first) > 0 {
		after = first[0].Sequence - 1
	}
	return c.FollowFoundEvents(ctx, filter, after, func(event api.Event) error {
		if a.format == formatJSON {
			return jsonEncoder(os.Stdout).Encode(event)
		}
		say("%s", spellEvent(filter, event))
		return nil
	})
}
