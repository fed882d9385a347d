package server

import (
	"context"

	"github.com/hostler/hostler/api"
)

// sightOf returns the tenants that an answer to a request may name.
func sightOf(context.Context) api.Sight { return api.SeesAll }
