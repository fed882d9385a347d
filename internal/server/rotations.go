package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type rotationRequest struct {
	Kind api.RotationKind `path:"kind" enum:"ca,secrets,admin"`
	Body *api.RotationRequest
}

func (l *Leader) addRotationRoutes() {
	answer(l, route("GET /v1/rotations", "list-rotations", "How the latest rotation of each kind stands"), func(_ context.Context, in *Paging) (api.Page[api.Rotation], error) {
		kinds := []*api.RotationKind{new(api.RotateAdmin), new(api.RotateCA), new(api.RotateSecrets)}
		return page(*in, kinds, func(kind *api.RotationKind) string { return string(*kind) }, func(kind *api.RotationKind) api.Rotation { return l.describeRotation(*kind) })
	})
	answer(l, route("POST /v1/rotations/{kind}", "rotate", "Replace the CA, the secrets key or the admin tokens"), l.rotate)
}

func (l *Leader) rotate(ctx context.Context, in *rotationRequest) (_ api.Rotation, err error) {
	switch request := *cmp.Or(in.Body, &api.RotationRequest{}); {
	case request.Overlap != nil && in.Kind != api.RotateAdmin, request.KeyLost && in.Kind != api.RotateSecrets, len(request.Without) > 0 && in.Kind == api.RotateAdmin:
		err = api.Problemf(http.StatusUnprocessableEntity, "overlap is only for admin, key_lost only for secrets, and without only for ca and secrets")
	case in.Kind == api.RotateAdmin:
		err = l.rotateAdmin(*cmp.Or(request.Overlap, new(api.DefaultAdminOverlap)))
	default:
		err = l.Control.ChangeRotation(ctx, in.Kind, func(v *store.View, rotation *state.Rotation) error { return l.beginRotation(v, rotation, request) })
	}
	return l.describeRotation(in.Kind), err
}

// beginRotation starts a rotation of the CA or the secrets key, unless one is under way.
func (l *Leader) beginRotation(v *store.View, rotation *state.Rotation, request api.RotationRequest) error {
	for _, name := range request.Without {
		node, err := state.FindNode(v, name)
		if err != nil {
			return err
		}
		if rotation.Kind == api.RotateCA && node.Machine.Server != "" {
			return api.Problemf(http.StatusUnprocessableEntity, "%s is a server, and could not come back; start it, or remove it with `hostler node rm %[1]s`", name)
		}
	}
	fresh := state.Rotation{Kind: rotation.Kind, Step: api.StepDistribute, Old: l.Authority.Fingerprint()}
	var lacking bool
	if rotation.Kind == api.RotateSecrets {
		found := fingerprintsOf(l.secretKeys(rotation.Keys()))
		if fresh.Old, lacking = "", len(found) < len(rotation.Keys()); len(found) > 0 {
			fresh.Old = found[0]
		}
	}
	switch {
	case request.KeyLost && !lacking:
		return api.Problemf(http.StatusConflict, "the key of the secrets is not lost; leave --key-lost out")
	case lacking && !request.KeyLost && !rotation.Running():
		return api.Problemf(http.StatusConflict, "%s", keyMissing)
	case request.KeyLost || !rotation.Running():
		fresh.Started = rotation.Started
		*rotation = fresh
	}
	rotation.Without = slices.Concat(rotation.Without, request.Without)
	return nil
}

var keyMissing = auth.ErrNoKey.Error() + "; if it is lost for good, run `hostler rotate secrets --key-lost`"

func (l *Leader) describeRotation(kind api.RotationKind) (described api.Rotation) {
	l.Store.Read(func(v *store.View) {
		rotation := state.RotationOf(v, kind)
		described = api.Rotation{Kind: kind, Step: rotation.Step, Started: rotation.Started, Finished: rotation.Finished, Fingerprint: rotation.InUse(), OldUntil: rotation.OldUntil}
		if kind == api.RotateCA {
			described.Fingerprint = l.Authority.Fingerprint()
		} else if kind == api.RotateAdmin {
			described.Waiting = withoutAdminToken(v)
		}
		if !rotation.Running() {
			return
		}
		awaited := l.awaited(v, rotation)
		for _, node := range awaited {
			described.Waiting = append(described.Waiting, node.Name)
		}
		l.keys.mu.Lock()
		described.Blocked = l.keys.failures[kind]
		l.keys.mu.Unlock()
		described.Blocked = cmp.Or(described.Blocked, l.obstacle(rotation, awaited))
	})
	return described
}

// obstacle says why a rotation will not go on by itself, once all who can have done their part.
func (l *Leader) obstacle(rotation state.Rotation, awaited []*state.Node) string {
	// A new leader is shown the other servers' keys within a moment.
	if rotation.Kind == api.RotateSecrets && len(l.secretKeys(rotation.Keys())) < len(rotation.Keys()) && time.Since(l.keys.since) > electionWait {
		return keyMissing
	}
	var causes, servers, others []string
	for _, node := range awaited {
		switch holding := l.keys.holdingOf(node); {
		case node.State != api.NodeUp:
			causes = append(causes, fmt.Sprintf("%s is %s", node.Name, node.State))
		case holding.Trouble != "":
			causes = append(causes, fmt.Sprintf("%s cannot store its keys (%.300s)", node.Name, holding.Trouble))
		default:
			continue
		}
		if node.Machine.Server != "" && rotation.Kind == api.RotateCA {
			servers = append(servers, "`hostler node rm "+node.Name+"`")
		} else {
			others = append(others, node.Name)
		}
	}
	if len(awaited) == 0 || len(causes) < len(awaited) {
		return ""
	}
	ways, cost := servers, ""
	if len(others) > 0 {
		ways = append(ways, fmt.Sprintf("`hostler rotate %s --without %s`", rotation.Kind, strings.Join(others, ",")))
		cost = map[api.RotationKind]string{
			api.RotateCA:      "; a node that is left out needs a new join token, and keeps its instances",
			api.RotateSecrets: "; a server that is left out gets the key when it is back",
		}[rotation.Kind]
	}
	return fmt.Sprintf("%s; it goes on when that is mended, or after %s%s", strings.Join(causes, ", "), strings.Join(ways, " and "), cost)
}
