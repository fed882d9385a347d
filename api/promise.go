package api

// A Promise is something that holds whatever fails. docs/guarantees.md gives the limits of each.
type Promise string

// The promises.
const (
	PromiseKept       Promise = "kept"
	PromiseLeasedOnce Promise = "leased-once"
	PromiseOneOwner   Promise = "one-owner"
	PromiseRoom       Promise = "room"
	PromiseDenied     Promise = "denied"
	PromiseEnds       Promise = "ends"
	PromiseConverges  Promise = "converges"
	PromiseOutlives   Promise = "outlives"
)

// A Breach is a case in which a promise does not hold.
type Breach struct {
	Promise Promise `json:"promise" enum:"kept,leased-once,one-owner,room,denied,ends,converges,outlives"`
	Detail  string  `json:"detail"`
}

func (b Breach) String() string { return string(b.Promise) + ": " + b.Detail }
