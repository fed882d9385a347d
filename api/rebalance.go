package api

import (
	"cmp"
	"errors"
	"fmt"
)

// Limits on a rebalance. The moves are kept in its operation, which is one record.
const (
	MaxMoves  = 1000
	MaxBudget = 32
)

// A RebalanceRequest asks for the moves that restore spread, or that free a node.
type RebalanceRequest struct {
	Ref      string `json:"ref,omitempty" doc:"A blueprint or a service. Default: all, of every tenant."`
	Free     string `json:"free,omitempty" doc:"Empty this node instead."`
	FreeAny  bool   `json:"free_any,omitempty" doc:"Empty the node for which that takes the fewest moves."`
	Budget   int    `json:"budget,omitempty" doc:"How many instances may be on their way at once. Default: 1."`
	MaxMoves int    `json:"max_moves,omitempty" doc:"Default: 1000."`
}

// WithDefaults returns the request with its defaults filled in.
func (r RebalanceRequest) WithDefaults() RebalanceRequest {
	r.Budget, r.MaxMoves = cmp.Or(r.Budget, 1), cmp.Or(r.MaxMoves, MaxMoves)
	return r
}

// Check returns what is wrong with a request that has its defaults.
func (r RebalanceRequest) Check() error {
	switch {
	case r.Free != "" && r.FreeAny:
		return errors.New("either name the node to free, or have one chosen; not both")
	case r.Ref != "" && (r.Free != "" || r.FreeAny):
		return fmt.Errorf("a node is freed of all its instances or of none; leave %.80q out", r.Ref)
	case r.Budget < 1 || r.Budget > MaxBudget:
		return fmt.Errorf("a budget of %d is out of range; use 1 to %d", r.Budget, MaxBudget)
	case r.MaxMoves < 1 || r.MaxMoves > MaxMoves:
		return fmt.Errorf("a limit of %d moves is out of range; use 1 to %d", r.MaxMoves, MaxMoves)
	}
	return nil
}

// A RebalancePlan is what a rebalance would do.
type RebalancePlan struct {
	Moves    []Move   `json:"moves"`
	Frees    string   `json:"frees,omitempty" doc:"The node that the moves empty."`
	Warnings []string `json:"warnings,omitempty" doc:"What the moves leave undone."`
}

// A Move replaces an instance by one on another node.
type Move struct {
	Tenant   string    `json:"tenant"`
	Instance string    `json:"instance" doc:"Such as shop/web-0."`
	From     string    `json:"from"`
	To       string    `json:"to"`
	Reason   string    `json:"reason"`
	InTurn   bool      `json:"in_turn,omitempty" doc:"It starts only when the moves before it have ended, whatever the budget."`
	State    MoveState `json:"state,omitempty" enum:"waiting,moving,moved,skipped,failed" doc:"Absent in a plan."`
	Detail   string    `json:"detail,omitempty" doc:"What it waits for, or why it was skipped or has failed."`
}

// MoveState says how far a move has come.
type MoveState string

// The states of a move. One is skipped if its instance has gone meanwhile, or the operation has ended before it.
const (
	MoveWaiting MoveState = "waiting"
	MoveMoving  MoveState = "moving"
	MoveMoved   MoveState = "moved"
	MoveSkipped MoveState = "skipped"
	MoveFailed  MoveState = "failed"
)
