package link

import (
	"context"
	"encoding/json"
	"errors"
	"io"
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

// ReadProblem returns what a refusal says, or nil if that is no problem. It reads no more than a problem needs.
func ReadProblem(response *http.Response) *api.Problem {
	problem := &api.Problem{}
	if json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(problem) == nil && problem.Status != 0 {
		return problem
	}
	return nil
}

// Handler adapts a function that may fail. Its requests end with ctx, which is the link's.
func Handler(ctx context.Context, handle func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		requestCtx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		if err := handle(w, r.WithContext(requestCtx)); err != nil {
			WriteProblem(w, err)
		}
	}
}

// Streaming runs a handler that reads or writes a body of any size. A failure after the first byte breaks
// the answer, which must not be taken for a whole one.
func Streaming(w http.ResponseWriter, r *http.Request, handle func(http.ResponseWriter) error) error {
	answer := &begunWriter{ResponseWriter: w}
	err := handle(answer)
	if err != nil && answer.begun {
		panic(http.ErrAbortHandler)
	}
	_, _ = io.Copy(io.Discard, r.Body) // a client that is still sending would see a broken pipe instead of the answer
	return err
}

type begunWriter struct {
	http.ResponseWriter
	begun bool
}

func (w *begunWriter) Write(p []byte) (int, error) {
	w.begun = true
	return w.ResponseWriter.Write(p)
}
