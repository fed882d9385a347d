package api

import (
	"net/http"
	"time"
)

// An AuditEntry records a change, an entry into an instance, the read of a secret, or a refusal.
type AuditEntry struct {
	Sequence uint64    `json:"sequence"`
	Time     time.Time `json:"time"`
	Who      string    `json:"who" doc:"A caller's name, or node:NAME. Empty if there was no valid credential."`
	TokenID  string    `json:"token_id,omitempty"`
	From     string    `json:"from" doc:"The address that the request came from."`
	Action   string    `json:"action" doc:"The ID of the route's operation, such as apply, or read-secret."`
	Tenant   string    `json:"tenant,omitempty" doc:"Absent for what concerns the whole cluster."`
	Object   string    `json:"object,omitempty"`
	Status   int       `json:"status" doc:"That of the answer, or 0 if none has been given."`
	Refused  bool      `json:"refused,omitempty" doc:"The credential was bad, had too little right, or was past a limit."`
	Detail   string    `json:"detail,omitempty" doc:"The command, the operation that was started, or the reason for a refusal."`
	Repeats  int       `json:"repeats,omitempty" doc:"Further refusals of this caller, which came too fast to get entries of their own."`
}

// Outcome says in a word how the request ended.
func (e AuditEntry) Outcome() string {
	switch {
	case e.Refused:
		return "refused"
	case e.Status == 0:
		return "unanswered"
	case e.Status >= http.StatusBadRequest:
		return "failed"
	}
	return "done"
}

// An AuditFilter picks entries. What is left out matches all.
type AuditFilter struct {
	Who, Action, Object string
	Since, Until        time.Time
	Refused             bool
}
