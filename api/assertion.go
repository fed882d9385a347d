package api

// An Assertion is a claim about reachability that every apply must leave true. It has one of its keys.
type Assertion struct {
	Never  *Claim `json:"never,omitempty"`
	Always *Claim `json:"always,omitempty"`
}

// A Claim names connections.
type Claim struct {
	From   []string `json:"from"`
	To     []string `json:"to"`
	Direct bool     `json:"direct,omitempty"`
}

func (b Blueprint) validateAssertions(f field) {}
