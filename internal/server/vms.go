package server

import (
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/danielgtaylor/huma/v2"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type (
	vmRequest[T any] struct {
		Changing
		ByID
		Body T
	}
	removeVMRequest struct {
		Changing
		ByID
	}
	snapshotRequest struct {
		Scope
		ByID
		Body api.SnapshotRequest
	}
)

func (l *Leader) addVMRoutes() {
	accepted := func(pattern, id, summary string) huma.Operation {
		return withStatus(http.StatusAccepted, route(pattern, id, summary))
	}
	answer(l, accepted("POST /v1/instances/{id}/power", "power", "Start, stop, reboot, pause or resume a VM"), func(ctx context.Context, in *vmRequest[api.PowerRequest]) (api.Operation, error) {
		entryOf(ctx).Detail = string(in.Body.Action)
		return l.Control.Power(ctx, in.request(ctx), in.ID, in.Body)
	})
	answer(l, accepted("POST /v1/instances/{id}/migrate", "migrate", "Move a VM to another node"), func(ctx context.Context, in *vmRequest[api.MigrateRequest]) (api.Operation, error) {
		return l.Control.Migrate(ctx, in.request(ctx), in.ID, in.Body)
	})
	answer(l, accepted("DELETE /v1/instances/{id}", "remove-vm", "Delete a VM with its disks, so that its service makes a new one"), func(ctx context.Context, in *removeVMRequest) (api.Operation, error) {
		return l.Control.RemoveVM(ctx, in.request(ctx), in.ID)
	})
	answer(l, route("POST /v1/instances/{id}/snapshot", "snapshot", "Make a VM's disks the next version of an image"), l.snapshot)
	for device, summary := range map[string]string{"console": "Connect to a VM's serial port", "display": "Connect to a VM's screen, by VNC"} {
		stream(l, socket(route("GET /v1/instances/{id}/"+device, device, summary)), func(ctx context.Context, in *ByID) (http.HandlerFunc, error) {
			return l.relay(ctx, in.ID, "open", url.Values{"device": {device}}, touches)
		})
	}
}

func (l *Leader) snapshot(ctx context.Context, in *snapshotRequest) (api.Image, error) {
	if err := api.CheckVersionedName(in.Body.Name, in.Body.Tags); err != nil {
		return api.Image{}, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	if err := need(ctx, api.RoleDeployer, in.Tenant); err != nil {
		return api.Image{}, err
	}
	entryOf(ctx).Detail = in.Body.Name
	instance, node, _, err := l.locate(ctx, in.ID, touches)
	if err != nil {
		return api.Image{}, err
	}
	made, err := link.Ask[link.ResolvedImage](ctx, node.Client, "/instances/"+instance.ID+"/snapshot", nil)
	if err != nil {
		return api.Image{}, err
	}
	made.Source = api.SourceSnapshot
	return l.storeVersion(ctx, node, in.Tenant, in.Body.Name, made, in.Body.Tags, in.Body.Keep)
}

// relayMigration joins the node that a VM leaves to the one that it is bound for.
func (l *Leader) relayMigration(from *nodeLink, w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	migration, _ := read(l, func(v *store.View) (m link.Migration, _ error) {
		if instance := state.Instances.Get(v, id); instance != nil {
			m = instance.Migration
		}
		return m, nil
	})
	if migration.From != from.peer.Name || cmp.Or(link.MigrationOf(r), migration.ID) != migration.ID {
		return api.Problemf(http.StatusForbidden, "the instance is not leaving this node")
	}
	to, err := l.node(migration.To)
	if err != nil {
		return err
	}
	far, err := to.Tunnel(r.Context(), "/instances/"+id+"/arrive"+link.MigrationQuery(migration.ID))
	if err != nil {
		return err
	}
	defer far.Close()
	if near, err := link.AcceptTunnel(w); err == nil { // or else the link has broken
		link.Splice(near, far)
	}
	return nil
}
