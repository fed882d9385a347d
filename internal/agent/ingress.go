//go:build linux

package agent

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/hostler/hostler/internal/ingress"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

func hasRoutes(service link.Service) bool { return len(service.Routes) > 0 }

// closeIngress ends an ingress that has lost its last route. It comes before the published ports, which may now want its own.
func (a *Agent) closeIngress(ctx context.Context, services []link.Service, last *told) {
	if !slices.ContainsFunc(services, hasRoutes) {
		_ = a.tellIngress(ctx, ingress.Config{}, last) // a supervisor that fails here has none
	}
}

// syncIngress makes the ingress match the balancers. It is part of applying a generation,
// so a stop waits for it too. What it cannot serve is noted in the status.
func (a *Agent) syncIngress(ctx context.Context, services []link.Service, certificates map[string]link.Certificate, last *told, status *link.NetworkStatus) {
	config := ingress.Config{Ports: a.config.Ingress, Certificates: certificates}
	for _, service := range services {
		for _, route := range service.Routes {
			config.Routes = append(config.Routes, ingress.Route{Route: route, Targets: a.host.Targets(service, route.Port)})
		}
	}
	if len(config.Routes) == 0 {
		return
	}
	a.ingressWatch.Do(func() { a.running.Go(func() { a.watchSupervisor(ctx) }) })
	err := a.tellIngress(ctx, config, last)
	if err == nil {
		return
	}
	if status.Blocked == nil {
		status.Blocked = map[string]string{}
	}
	for _, service := range services {
		if hasRoutes(service) {
			status.Blocked[service.WorkloadKey()] = err.Error()
		}
	}
}

func (a *Agent) tellIngress(ctx context.Context, config ingress.Config, last *told) error {
	if reflect.DeepEqual(&config, last.ingress) {
		return nil
	}
	err := a.supervisor.SetIngress(ctx, config)
	if last.ingress = &config; err != nil {
		last.ingress = nil
	}
	return err
}

// watchSupervisor replaces a supervisor that dies, and with it the ingress, which a node with no instance would not notice.
func (a *Agent) watchSupervisor(ctx context.Context) {
	for wake.Sleep(ctx, 100*time.Millisecond) {
		a.supervisor.AwaitEnd(ctx)
	}
}
