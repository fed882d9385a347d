package link

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/hostler/hostler/api"
)

// WriteProblem answers a request with an error, in the form that the leader can pass on unchanged.
func WriteProblem(w http.ResponseWriter, err error) {
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		problem = api.Problemf(http.StatusInternalServerError, "%v", err)
	}
	w.Header().Set("Content-Type", problem.ContentType(""))
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // there is nobody left to tell
}
