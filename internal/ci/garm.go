package ci

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/buildinfo"
)

// GARMVariable is set when GARM runs the binary as an external provider.
const GARMVariable = "GARM_COMMAND"

// The failures that have exit statuses of their own.
var (
	errNotFound  = errors.New("there is no such instance")
	errDuplicate = errors.New("an instance of that name exists")
)

// The labels of a runner's lease.
const (
	labelController = "garm.controller"
	labelPool       = "garm.pool"
	labelName       = "garm.name"
	labelArch       = "garm.arch"
)

// GARM carries out the command in the environment, and returns its exit status.
func GARM(ctx context.Context) int {
	err := serveGARM(ctx, os.Getenv(GARMVariable))
	if err == nil {
		return 0
	}
	switch log("%v", err); {
	case errors.Is(err, errNotFound):
		return 30
	case errors.Is(err, errDuplicate):
		return 31
	}
	return 1
}

// A provider sees only the leases of one GARM.
type provider struct {
	config
	client     *client.Client
	controller string
}

func serveGARM(ctx context.Context, command string) (err error) {
	if version := os.Getenv("GARM_INTERFACE_VERSION"); version != "" && version != "v0.1.0" {
		return fmt.Errorf("this provider speaks the interface v0.1.0, and not %.80q; set interface_version in GARM's configuration", version)
	}
	if command == "GetVersion" {
		_, err := fmt.Print(buildinfo.Get().Version)
		return err
	}
	subject, known := map[string]string{
		"CreateInstance": "GARM_POOL_ID", "ListInstances": "GARM_POOL_ID", "RemoveAllInstances": "GARM_CONTROLLER_ID",
		"GetInstance": "GARM_INSTANCE_ID", "DeleteInstance": "GARM_INSTANCE_ID", "StartInstance": "GARM_INSTANCE_ID", "StopInstance": "GARM_INSTANCE_ID",
	}[command]
	if !known {
		return fmt.Errorf("unknown %s %.80q", GARMVariable, command)
	}
	for _, variable := range []string{"GARM_CONTROLLER_ID", "GARM_PROVIDER_CONFIG_FILE", subject} {
		if os.Getenv(variable) == "" {
			return fmt.Errorf("%s needs %s", command, variable)
		}
	}
	p := provider{controller: os.Getenv("GARM_CONTROLLER_ID")}
	if p.config, err = readConfig(os.Getenv("GARM_PROVIDER_CONFIG_FILE")); err != nil {
		return err
	}
	if p.client, err = p.connect(); err != nil {
		return err
	}
	return p.serve(ctx, command, os.Getenv(subject))
}

func (p *provider) serve(ctx context.Context, command, subject string) error {
	leases, err := p.client.Leases(ctx, client.LeaseFilter{Labels: map[string]string{labelController: p.controller}})
	if err != nil {
		return err
	}
	switch command {
	case "CreateInstance":
		return p.create(ctx, subject, leases)
	case "ListInstances":
		runners := []runner{}
		for _, lease := range leases {
			if lease.Labels[labelPool] == subject && lease.State.InForce() {
				runners = append(runners, p.describe(ctx, lease))
			}
		}
		return json.NewEncoder(os.Stdout).Encode(runners)
	case "RemoveAllInstances":
		for _, lease := range leases {
			_, failure := p.client.Finish(ctx, lease.ID)
			err = errors.Join(err, failure)
		}
		return err
	}
	at := slices.IndexFunc(leases, func(lease api.Lease) bool { return lease.ID == subject || lease.Labels[labelName] == subject })
	if at < 0 || command != "DeleteInstance" && !leases[at].State.InForce() {
		return fmt.Errorf("%.80q: %w", subject, errNotFound)
	}
	switch lease := leases[at]; command {
	case "GetInstance":
		return json.NewEncoder(os.Stdout).Encode(p.describe(ctx, lease))
	case "StartInstance":
		return p.startRunner(ctx, lease.ID)
	case "StopInstance":
		return p.stopRunner(ctx, lease.ID)
	default:
		_, err = p.client.Finish(ctx, lease.ID)
		return err
	}
}

// A runner is an instance as GARM wants to hear of it.
type runner struct {
	ProviderID string          `json:"provider_id"`
	Name       string          `json:"name"`
	Status     string          `json:"status"`
	OSType     string          `json:"os_type"`
	OSArch     string          `json:"os_arch,omitempty"`
	Addresses  []runnerAddress `json:"addresses"`
	Fault      []byte          `json:"provider_fault,omitempty"`
}

type runnerAddress struct {
	Address string `json:"address"`
	Type    string `json:"type"`
}

func runnerOf(lease api.Lease) runner {
	return runner{
		ProviderID: lease.ID, Name: lease.Labels[labelName], Status: "running", OSType: "linux", OSArch: lease.Labels[labelArch],
		Addresses: []runnerAddress{{lease.Instances[0].Address, "private"}},
	}
}

// describe also renews the lease, for GARM still has a use for what it asks about. A hold has its own time.
func (p *provider) describe(ctx context.Context, lease api.Lease) runner {
	r := runnerOf(lease)
	if lease.State == api.LeaseActive {
		_, _ = p.client.Renew(ctx, lease.ID, 0) // a failure shows below
	}
	switch command, err := p.client.Command(ctx, lease.ID, runnerCommand); {
	case hasStatus(err, http.StatusNotFound):
		r.Status = "stopped"
	case err != nil:
		r.Status, r.Fault = "unknown", []byte(err.Error())
	case command.End != nil && command.End.Code != 0:
		r.Status, r.Fault = "error", fmt.Appendf(nil, "its install script exited with code %d: %s", command.End.Code, cmp.Or(command.End.Error, p.lastOutput(ctx, lease.ID, command)))
	}
	return r
}

func (p *provider) lastOutput(ctx context.Context, id string, command api.Command) string {
	var output strings.Builder
	_, _ = p.client.FollowCommand(ctx, id, command.Name, max(command.Output-2000, 0), &output, &output) // what there is will do
	return output.String()
}

func hasStatus(err error, status int) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && problem.Status == status
}
