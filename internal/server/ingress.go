package server

import (
	"cmp"
	"context"
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func (l *Leader) addIngressRoutes() {
	answer(l, route("GET /v1/routes", "list-routes", "List the HTTP routes, with their certificates"), l.listRoutes)
	answer(l, route("GET /v1/acme", "get-acme", "Get the ACME service from which certificates are ordered"), func(context.Context, *struct{}) (api.ACME, error) {
		return read(l, func(v *store.View) (api.ACME, error) {
			if settings := state.ACMEOf(v); settings != nil {
				return settings.ACME, nil
			}
			return api.ACME{}, api.Problemf(http.StatusNotFound, "the cluster has no ACME service; name one with `hostler route acme --directory URL --email ADDRESS`")
		})
	})
	perform(l, route("PUT /v1/acme", "set-acme", "Set the ACME service, and try failed orders of certificates again"), func(ctx context.Context, in *body[api.ACME]) error {
		if faults := in.Body.Validate(); len(faults) > 0 {
			return api.Invalid("the ACME service", faults)
		}
		return l.Control.SetACME(ctx, in.Body)
	})
}

func (l *Leader) listRoutes(ctx context.Context, in *coveringRequest) (api.Page[api.RouteStatus], error) {
	return read(l, func(v *store.View) (api.Page[api.RouteStatus], error) {
		var routes []*api.RouteStatus
		for _, service := range covered(ctx, in.Coverage, state.Services.All(v), func(s *state.Service) string { return s.Tenant }) {
			for _, route := range service.Routes {
				routes = append(routes, &api.RouteStatus{Route: route, Tenant: service.Tenant, Blueprint: service.Blueprint, Workload: service.Workload.Workload})
			}
		}
		slices.SortFunc(routes, func(a, b *api.RouteStatus) int { return strings.Compare(a.String(), b.String()) })
		nodes := state.Members(v)
		return page(in.Paging, routes, (*api.RouteStatus).String, func(r *api.RouteStatus) api.RouteStatus {
			key := link.Workload{Tenant: r.Tenant, Blueprint: r.Blueprint, Workload: r.Workload}.WorkloadKey()
			for _, instance := range state.InstancesByWorkload.Find(v, key) {
				if instance.IsBalanced() && !instance.Lost {
					r.Ready++
				}
			}
			r.Expires, r.Problem = l.certificateStatus(v, r.Host)
			for _, node := range nodes {
				if why := node.Network.Blocked[key]; why != "" {
					r.Problem = "on " + node.Name + ", " + why
				}
			}
			return *r
		})
	})
}

func (l *Leader) certificateStatus(v *store.View, host string) (expires time.Time, problem string) {
	source, _ := state.TLSOf(v, host)
	if source == (api.RouteTLS{}) {
		return expires, ""
	}
	certificate, err := certificateOf(v, l.Sealer, host)
	if ordered := state.Certificates.Get(v, host); source.Auto {
		ordered = cmp.Or(ordered, &state.Certificate{})
		if expires, problem = ordered.Expires, ordered.Setback.Error; expires.IsZero() {
			problem = cmp.Or(problem, "the certificate is being ordered")
		} else if settings := state.ACMEOf(v); ordered.Setback.Serial != settings.Serial && ordered.Due(*settings).After(time.Now()) {
			problem = "" // it was under settings that have been taken back
		}
	} else if err == nil {
		var leaf *x509.Certificate
		if leaf, err = checkPair(host, *certificate); leaf != nil {
			expires = leaf.NotAfter
		}
	}
	if err != nil {
		problem = err.Error()
	} else if !expires.IsZero() && expires.Before(time.Now()) {
		problem = cmp.Or(problem, "the certificate has expired")
	}
	return expires, problem
}

// certificateOf returns what the nodes are to hold for a host, which may be nil.
func certificateOf(v *store.View, sealer *auth.Sealer, host string) (*link.Certificate, error) {
	source, service := state.TLSOf(v, host)
	if source.Certificate != "" {
		return supplied(sealer, source, service.RouteSecrets)
	}
	ordered := state.Certificates.Get(v, host)
	if !source.Auto || ordered == nil {
		return nil, nil
	}
	certificate := &link.Certificate{Challenge: ordered.Challenge}
	if ordered.Chain == "" {
		return certificate, nil
	}
	key, err := sealer.Open(keyName(host), ordered.SealedKey)
	certificate.Chain, certificate.Key = ordered.Chain, string(key)
	return certificate, err
}
