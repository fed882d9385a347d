package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/wake"
)

// rotationSteps says what each step of a kind does.
var rotationSteps = map[api.RotationKind]map[api.RotationStep]string{
	api.RotateCA: {
		api.StepDistribute: "having every node trust the new authority",
		api.StepSwitch:     "giving every node a new certificate",
		api.StepRetire:     "retiring the old authority",
		api.StepDone:       "the old authority is no longer trusted, and all join tokens are revoked",
	},
	api.RotateSecrets: {
		api.StepDistribute: "giving every server the new key",
		api.StepSwitch:     "sealing all again",
		api.StepRetire:     "deleting the old key",
		api.StepDone:       "all is sealed with the new key; back up secret.key from a server's data directory",
	},
}

func (a *app) rotate() *cobra.Command {
	ca := a.rotateKey(api.RotateCA, "Replace the certificate authority, and every certificate", &api.RotationRequest{})
	ca.Example = "  hostler rotate ca\n  hostler rotate ca --without n7"
	request := &api.RotationRequest{}
	secrets := a.rotateKey(api.RotateSecrets, "Replace the key that seals the secrets; no instance restarts", request)
	secrets.Example = "  hostler rotate secrets"
	secrets.Flags().BoolVar(&request.KeyLost, "key-lost", false, "no server has the present key; every secret must then be set again")
	return group("rotate", "Replace the cluster's keys while it runs", ca, secrets, a.rotateAdmin(), a.rotationStatus())
}

func (a *app) rotateKey(kind api.RotationKind, short string, request *api.RotationRequest) *cobra.Command {
	command := &cobra.Command{Use: string(kind), Short: short, Args: arity(0, 0)}
	command.Flags().StringSliceVar(&request.Without, "without", nil, "do not wait for these nodes, which are down")
	detach := command.Flags().Bool("detach", false, "start it, and do not wait")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		rotation, err := c.Rotate(ctx, kind, *request)
		if err == nil && !*detach {
			rotation, err = awaitRotation(ctx, c, rotation)
		}
		if err != nil {
			return err
		}
		return show(a, rotation, func() { say("%s: %s", kind, rotationSteps[kind][rotation.Step]) })
	})
	return command
}

// blockedFor is how long a rotation must stand still before the command gives up.
const blockedFor = 2 * time.Second

func awaitRotation(ctx context.Context, c *client.Client, rotation api.Rotation) (api.Rotation, error) {
	for told, moving := api.RotationStep(""), time.Now(); rotation.Running(); {
		if told != rotation.Step {
			told = rotation.Step
			note("%s", rotationSteps[rotation.Kind][told])
		}
		if rotation.Blocked == "" {
			moving = time.Now()
		} else if time.Since(moving) > blockedFor {
			return rotation, fmt.Errorf("the rotation is held up: %s", rotation.Blocked)
		}
		wake.Sleep(ctx, 100*time.Millisecond)
		all, err := c.Rotations(ctx)
		if err != nil {
			return rotation, fmt.Errorf("%w\nthe rotation goes on by itself; see `hostler rotate status`", err)
		}
		if at := slices.IndexFunc(all, func(r api.Rotation) bool { return r.Kind == rotation.Kind }); at >= 0 {
			rotation = all[at]
		}
	}
	return rotation, nil
}

func (a *app) rotateAdmin() *cobra.Command {
	command := &cobra.Command{
		Use: "admin", Short: "Give each server's admin.json a new token", Args: arity(0, 0),
		Example: "  hostler rotate admin --overlap 1h\n  hostler rotate admin --now",
	}
	overlap := command.Flags().Duration("overlap", api.DefaultAdminOverlap.Std(), "how long the old tokens go on working")
	now := command.Flags().Bool("now", false, "end the old tokens at once, and their open streams")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		switch {
		case *now && command.Flags().Changed("overlap"):
			return badInputf("give --now or --overlap, not both")
		case *overlap < 0:
			return badInputf("--overlap cannot be negative")
		case *now:
			*overlap = 0
		}
		rotation, err := c.Rotate(ctx, api.RotateAdmin, api.RotationRequest{Overlap: new(api.Duration(*overlap))})
		if err != nil {
			return err
		}
		if len(rotation.Waiting) > 0 {
			note("warning: there is no new token yet on %s; a server writes it as soon as it is up and can", strings.Join(rotation.Waiting, ", "))
		}
		note("if you use a copy of %s, copy it again from a server's data directory", client.AdminFile)
		return show(a, rotation, func() { say("admin: %s", rotationDetail(rotation)) })
	})
	return command
}

func (a *app) rotationStatus() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show how the latest rotation of each kind stands", Args: arity(0, 0), Example: "  hostler rotate status",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			rotations, err := c.Rotations(ctx)
			if err != nil {
				return err
			}
			return showTable(a, rotations, "KIND STEP AGE KEY DETAIL", func(r api.Rotation) []string {
				return []string{string(r.Kind), string(r.Step), age(r.Started), fmt.Sprintf("%.12s", r.Fingerprint), rotationDetail(r)}
			})
		}),
	}
}

func rotationDetail(r api.Rotation) string {
	switch {
	case r.Blocked != "":
		return r.Blocked
	case r.Running() && len(r.Waiting) > 0:
		return "waits for " + strings.Join(r.Waiting, ", ")
	case r.Running():
		return rotationSteps[r.Kind][r.Step]
	case r.OldUntil.IsZero():
		return ""
	case r.OldUntil.After(r.Finished) && r.OldUntil.After(time.Now()):
		return "the old tokens work until " + r.OldUntil.Local().Format(time.DateTime)
	}
	return "the old tokens no longer work"
}
