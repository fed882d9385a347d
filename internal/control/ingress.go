package control

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A routeClaim is a route with its service.
type routeClaim struct {
	api.Route
	tenant, owner string
}

// routeFaults finds what keeps a blueprint's routes, or because of any routes its published ports, from being served.
func routeFaults(v *store.View, next state.Blueprint, sees api.Sight) (faults []api.FieldError) {
	// The blueprints are read, since one that was applied a moment ago has no services yet.
	claims, ports := map[string][]routeClaim{}, ingressPorts(v)
	var router, publisher string
	specs := []api.Blueprint{next.Spec}
	for _, other := range state.Blueprints.All(v) {
		if other.Key() != next.Key() && !other.Deleting {
			specs = append(specs, other.Spec)
		}
	}
	for i, spec := range specs {
		for _, name := range slices.Sorted(maps.Keys(spec.Services)) {
			owner, service := mention(link.Workload{Tenant: spec.Tenant, Blueprint: spec.Name, Workload: name}, next.Spec.Tenant, sees), spec.Services[name]
			for _, route := range service.Routes {
				if router = owner; i > 0 {
					claims[route.Host] = append(claims[route.Host], routeClaim{route, spec.Tenant, owner})
				}
			}
			if at := slices.IndexFunc(service.Publish, ports.clash); at >= 0 && i > 0 {
				publisher = fmt.Sprintf("routes need port %d, which %s publishes; route to that service instead, or start the nodes with another --http-port or --https-port", service.Publish[at].Port, owner)
			}
		}
	}
	foreign := foreignHosts(claims, next.Spec.Tenant)
	for _, name := range slices.Sorted(maps.Keys(next.Spec.Services)) {
		fail := func(key string, i int, message string) {
			if message != "" {
				faults = append(faults, api.FieldError{Path: []string{"services", name, key, strconv.Itoa(i)}, Message: message})
			}
		}
		for i, publish := range next.Spec.Services[name].Publish {
			if router == "" || !ports.clash(publish) {
				continue
			}
			advice := "give this service a route in its place, or publish another port"
			if len(next.Spec.Services[name].Routes) > 0 {
				advice = "this service's route takes its place, so remove it from \"publish\", or in Compose from \"ports\""
			}
			fail("publish", i, fmt.Sprintf("port %d is the ingress's, because %s has a route; %s", publish.Port, router, advice))
		}
		for i, route := range next.Spec.Services[name].Routes {
			fail("routes", i, publisher)
			publisher = ""
			if theirs := foreign.overlap(route.Host); theirs != "" {
				if theirs != route.Host && !sees(claims[theirs][0].tenant) {
					theirs = route.Host + ", or one that overlaps it"
				}
				fail("routes", i, fmt.Sprintf("another tenant has the host %s; choose another", theirs))
				continue
			}
			fail("routes", i, rivalry(route, claims[route.Host]))
			for _, secret := range slices.Compact([]string{route.TLS.Certificate, route.TLS.Key}) {
				if secret != "" && next.Secrets[secret].Sealed == nil {
					fail("routes", i, noSecret(v, next.Spec.Tenant, secret))
				}
			}
			if route.TLS.Auto && state.ACMEOf(v) == nil {
				fail("routes", i, "the cluster has no ACME service to order a certificate from; name one with `hostler route acme --directory URL --email ADDRESS`")
			}
		}
	}
	return faults
}

func rivalry(route api.Route, claims []routeClaim) string {
	for _, claim := range claims {
		if claim.Path == route.Path {
			return fmt.Sprintf("%s is already routed to %s; choose another host or path", route, claim.owner)
		}
		if route.Contradicts(claim.Route) {
			return fmt.Sprintf("%s gives %s a different certificate; make them the same, or leave tls out here", claim.owner, route.Host)
		}
	}
	return ""
}

// A hostSet holds hosts, and for each wildcard that would cover any of them, one that it covers.
type hostSet struct {
	hosts map[string]bool
	below map[string]string
}

func foreignHosts(claims map[string][]routeClaim, tenant string) hostSet {
	set := hostSet{map[string]bool{}, map[string]string{}}
	for host, list := range claims {
		if list[0].tenant != tenant {
			set.hosts[host] = true
			for _, wildcard := range wildcardsOver(host) {
				set.below[wildcard] = max(set.below[wildcard], host)
			}
		}
	}
	return set
}

// overlap returns a host of the set that has a name in common with the given one, or "". AnyHost takes no name from another.
func (s hostSet) overlap(host string) string {
	for _, candidate := range append(wildcardsOver(host), host) {
		if s.hosts[candidate] {
			return candidate
		}
	}
	return s.below[host]
}

func wildcardsOver(host string) (wildcards []string) {
	for strings.Contains(host, ".") {
		_, host, _ = strings.Cut(host, ".")
		wildcards = append(wildcards, "*."+host)
	}
	return wildcards
}

// A portSet holds TCP ports.
type portSet map[int]bool

func (s portSet) clash(publish api.Publish) bool {
	return publish.Protocol == api.TCP && s[publish.Port]
}

// ingressPorts returns those on which any node serves routes.
func ingressPorts(v *store.View) portSet {
	ports := portSet{}
	for _, node := range state.Members(v) {
		ports[node.Machine.Ingress.HTTP], ports[node.Machine.Ingress.HTTPS] = true, true
	}
	return ports
}

// SecretsOf returns the secrets that a blueprint would have if it were applied now.
func (c *Controller) SecretsOf(proposal Proposal) (secrets map[string]state.Secret) {
	c.store.Read(func(v *store.View) { secrets = proposal.recordOver(v).Secrets })
	return secrets
}
