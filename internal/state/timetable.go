package state

import "time"

// A Timetable is where a job with a schedule stands. It changes in the transaction that starts a run, so a new leader repeats none and overlooks none.
type Timetable struct {
	// Seen is the time up to which all that were due have been run, put off or skipped.
	Seen time.Time `json:"seen"`
	// Last is the time for which the latest run was started, and Owed that of one which waits for it to end.
	Last time.Time `json:"last,omitzero"`
	Owed time.Time `json:"owed,omitzero"`
	// IdleSince is zero while a run goes on.
	IdleSince time.Time `json:"idle_since,omitzero"`
}

// Idle reports whether the job has a schedule, and is between runs.
func (t Timetable) Idle() bool { return !t.IdleSince.IsZero() }

// IsTimetabled reports whether it is a job with a schedule.
func (s Service) IsTimetabled() bool { return s.Batch != nil && s.Batch.Schedule != "" }
