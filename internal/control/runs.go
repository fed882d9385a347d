package control

import (
	"cmp"
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// StartRun queues one instance that waits for a client to attach, and returns its ID.
// The request is valid and has its defaults filled in.
func (c *Controller) StartRun(ctx context.Context, tenant string, run api.RunRequest, image link.Image) (id string, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		template, err := runTemplate(tx.View, tenant, run.Template, image)
		if err = cmp.Or(CheckRun(tx.View, tenant, run), err); err != nil {
			return err
		}
		if fault := TicketFault(tx.View, tenant, run.Ticket); fault != "" {
			return api.Problemf(http.StatusUnprocessableEntity, "%s", fault)
		}
		id = newInstanceID(tx.View)
		workload := link.Workload{Tenant: tenant, Blueprint: "run-" + id, Workload: api.RunWorkload}
		state.Templates.Put(tx, template)
		if fault := interfaceFault(run.Template, finder(tx.View, tenant, nil)); fault != "" {
			return api.Problemf(http.StatusUnprocessableEntity, "%s", fault)
		}
		putPolicy(tx, link.Policy{Tenant: tenant, Blueprint: workload.Blueprint, Rules: run.Rules()}, 0)
		if err := state.CheckPartition(tx.View, run.Partition); err != nil {
			return err
		}
		request := demand{Workload: api.Workload{Service: api.Service{Placement: run.Placement}}}.request(workload, &template)
		if why := ask(c, tx.View, func(m *mirror) string { return m.Never(request) }); why != "" {
			return api.Problemf(http.StatusConflict, "it could not run even on an empty cluster: %s", why)
		}
		state.Instances.Put(tx, state.Instance{Created: now(), Placement: &run.Placement, Status: link.Status{State: api.StatePending}, Assignment: link.Assignment{
			Workload: workload, ID: id, Template: template.Hash, Generation: 1, Attached: true,
		}})
		return nil
	})
	return id, err
}

// EndRun removes an instance that StartRun made.
func (c *Controller) EndRun(ctx context.Context, id string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		switch instance := state.Instances.Get(tx.View, id); {
		case instance == nil:
		case instance.Attached:
			retire(tx, instance)
		default:
			return api.Problemf(http.StatusConflict, "%s belongs to a blueprint, not to a run; `hostler scale` or `hostler destroy` removes it, or `hostler release` if it is leased", instance.Name())
		}
		return nil
	})
}

// endAllRuns opens a term: their clients were attached through the last leader.
func endAllRuns(tx *store.Tx) {
	for _, instance := range state.Instances.All(tx.View) {
		if instance.Attached && !tx.Full() {
			retire(tx, instance)
		}
	}
}
