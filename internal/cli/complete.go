package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// completing offers names from the cluster for a first argument. A cluster that is away offers none, quickly.
func (a *app) completing(names func(context.Context, *client.Client) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		c, err := a.connect()
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
		defer cancel()
		offers := slices.DeleteFunc(names(ctx, c), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		slices.Sort(offers)
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeRefs offers blueprints at depth 0, their services too at 1, and their instances too at 2.
func (a *app) completeRefs(depth int) cobra.CompletionFunc {
	return a.completing(func(ctx context.Context, c *client.Client) (refs []string) {
		blueprints, _ := c.Blueprints(ctx)
		for _, blueprint := range blueprints {
			refs = append(refs, blueprint.Name)
			for name, service := range blueprint.Spec.Workloads() {
				if depth >= 1 {
					refs = append(refs, blueprint.Name+"/"+name)
				}
				for index := 0; depth >= 2 && service.Stock == nil && index < max(service.Replicas(), blueprint.Services[name].Count); index++ {
					refs = append(refs, blueprint.Name+"/"+api.InstanceName(name, index))
				}
			}
		}
		return refs
	})
}

// completeNames offers the names of what a list holds.
func completeNames[T any](a *app, list func(*client.Client, context.Context) ([]T, error), nameOf func(T) string) cobra.CompletionFunc {
	return a.completing(func(ctx context.Context, c *client.Client) (names []string) {
		items, _ := list(c, ctx)
		for _, item := range items {
			names = append(names, nameOf(item))
		}
		return names
	})
}

func (a *app) completeImages() cobra.CompletionFunc {
	return completeNames(a, (*client.Client).Images, func(i api.Image) string { return i.Name })
}
