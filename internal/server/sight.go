package server

import (
	"context"

	"github.com/hostler/hostler/api"
)

// sightOf returns the tenants that an answer to a request may name.
func sightOf(ctx context.Context) api.Sight {
	caller := callerOf(ctx)
	return func(tenant string) bool { return caller.Has(api.RoleViewer, tenant) }
}
