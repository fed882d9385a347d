package server

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func init() {
	// The library's own refusals, such as that of a malformed body, become our problems too.
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		problem := api.Problemf(status, "%s", explainRefusal(status, message))
		for _, cause := range causes {
			if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
				problem.Errors = append(problem.Errors, api.ProblemDetail{Location: detail.Location, Message: detail.Message})
			} else if cause != nil {
				problem.Errors = append(problem.Errors, api.ProblemDetail{Message: cause.Error()})
			}
		}
		return problem
	}
}

// explainRefusal adds to the library's words what to do.
func explainRefusal(status int, message string) string {
	switch {
	case status == http.StatusUnsupportedMediaType:
		return "the body is not marked as JSON; send it with `Content-Type: application/json`, as `curl --json` does"
	case message == "validation failed":
		return "the request does not fit its route, which " + descriptionPath + ".json describes"
	case status == http.StatusBadRequest:
		return message + "; " + descriptionPath + ".json describes what the route takes"
	case status == http.StatusRequestEntityTooLarge:
		return message + "; send less at once"
	}
	return message + "; check the connection, and send it again"
}

// nextSteps holds what to do about a failure that is not the caller's fault, for where no better advice is known.
var nextSteps = map[int]string{
	http.StatusInternalServerError: "try again, and if that fails too, run `hostler doctor` or show this to a cluster admin",
	http.StatusBadGateway:          "try again, and if that fails too, see with `hostler node ls` whether the node is up",
	http.StatusServiceUnavailable:  "try again in a moment",
}

// problemOf returns the answer to an error. Advice follows a semicolon, so a failure without one gets that of its status.
func problemOf(err error) *api.Problem {
	problem, ok := errors.AsType[*api.Problem](err)
	switch {
	case ok:
	case errors.Is(err, store.ErrStopped):
		return leaderChanged()
	default:
		problem = api.Problemf(http.StatusInternalServerError, "%v", err)
	}
	step := nextSteps[problem.Status]
	if step == "" || strings.Contains(problem.Error(), "; ") {
		return problem
	}
	advised := *problem // some are shared between requests
	advised.Detail += "; " + step
	return &advised
}

// faultIn returns a node's own failure as an error, so that it is not relayed without advice. Any other answer stays as it is.
func faultIn(answer *http.Response) error {
	if answer.StatusCode != http.StatusInternalServerError {
		return nil
	}
	problem := cmp.Or(link.ReadProblem(answer), api.Problemf(http.StatusInternalServerError, "the node has failed, and has given no reason"))
	problem.Status = answer.StatusCode
	return problem
}

func leaderChanged() *api.Problem {
	problem := api.Problemf(http.StatusServiceUnavailable, "the leader changed during the request; a change may or may not have been made, so check and try again")
	problem.Retry = true
	return problem
}

// pointToNode replaces the error for a reference that names no blueprint, if it names a node.
func pointToNode(v *store.View, caller api.Caller, tenant, ref string, err error) error {
	if err == nil || problemOf(err).Status != http.StatusNotFound || !caller.HasAnywhere(api.RoleViewer) || state.Blueprints.Get(v, link.BlueprintKey(tenant, ref)) != nil {
		return err
	}
	if node := state.Nodes.Get(v, ref); node == nil || node.Removed {
		return err
	}
	return api.Problemf(http.StatusNotFound, "there is no blueprint %q; for the node of that name, see `hostler node ls` and `hostler events node:%[1]s`", ref)
}

// cannotSeal is the problem for a Sealer's refusal.
func (l *Leader) cannotSeal(err error) error {
	return api.Problemf(http.StatusConflict, "%s: %v", l.Name, err)
}
