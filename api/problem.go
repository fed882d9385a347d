package api

import (
	"fmt"
	"net/http"
	"strings"
)

// A Problem is an error as the HTTP API answers it (RFC 9457).
type Problem struct {
	Title  string          `json:"title"`
	Status int             `json:"status"`
	Detail string          `json:"detail"`
	Errors []ProblemDetail `json:"errors,omitempty"`
	// Retry says that the leader has changed or requests have come too fast, and the same one is worth sending again.
	Retry bool `json:"retry,omitempty"`
	// Disks names the VMs whose disks the request would delete, if that is why it is refused.
	Disks []string `json:"disks,omitempty"`
}

// A ProblemDetail is one fault in a request.
type ProblemDetail struct {
	Location string `json:"location,omitempty"`
	Message  string `json:"message"`
}

// Problemf returns a problem with the given HTTP status.
func Problemf(status int, format string, args ...any) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

// Invalid returns the problem that refuses an object for its faults.
func Invalid(what string, faults []FieldError) *Problem {
	problem := Problemf(http.StatusUnprocessableEntity, "%s is not valid", what)
	for _, fault := range faults {
		problem.Errors = append(problem.Errors, ProblemDetail{Location: fault.Location(), Message: fault.Message})
	}
	return problem
}

func (p *Problem) Error() string {
	var text strings.Builder
	text.WriteString(p.Detail)
	for _, detail := range p.Errors {
		text.WriteString("\n  ")
		if detail.Location != "" {
			text.WriteString(detail.Location + ": ")
		}
		text.WriteString(detail.Message)
	}
	return text.String()
}

// GetStatus returns the HTTP status.
func (p *Problem) GetStatus() int { return p.Status }

// ContentType returns the media type under which a problem is sent.
func (p *Problem) ContentType(string) string { return "application/problem+json" }

// Headers of the API's answers.
const (
	// ServersHeader lists the HOST:PORT of each server, separated by commas.
	ServersHeader = "Hostler-Servers"
	// StaleHeader says why an answer comes from a server's own copy of the state, which may be behind.
	StaleHeader = "Hostler-Stale"
)

// Passing reports whether the problem may be gone once a server, the leader or a node is back.
func (p *Problem) Passing() bool {
	return p.Status == http.StatusServiceUnavailable || p.Status == http.StatusBadGateway
}
