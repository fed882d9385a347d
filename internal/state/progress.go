package state

import (
	"math/bits"
	"time"

	"github.com/hostler/hostler/api"
)

// Progress is what a job has done. It outlasts the instances that did it.
type Progress struct {
	// Run grows each time the job begins afresh, and Attempt is the blueprint's when its failures were last forgiven.
	Run     int `json:"run"`
	Attempt int `json:"attempt,omitempty"`
	// Failed holds the indexes that have used up their retries.
	Succeeded Indexes       `json:"succeeded,omitempty"`
	Failed    Indexes       `json:"failed,omitempty"`
	Failures  []api.Failure `json:"failures,omitempty"`
	Timetable Timetable     `json:"timetable,omitzero"`

	// The rest is a gang's, which begins a new run whenever it loses a member.
	Regroups  int       `json:"regroups,omitempty"`
	Try       int       `json:"try,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
	Evicted   string    `json:"evicted,omitempty"`
}

// First returns the run with which the job was last begun by a user.
func (p Progress) First() int { return p.Run - p.Regroups }

// Indexes is a set of small numbers, a bit for each.
type Indexes []byte

// AllIndexes returns the set of those below count.
func AllIndexes(count int) Indexes {
	all := make(Indexes, (count+7)/8)
	for index := range count {
		all[index/8] |= 1 << (index % 8)
	}
	return all
}

// Has reports whether the set holds an index.
func (s Indexes) Has(index int) bool { return index/8 < len(s) && s[index/8]&(1<<(index%8)) != 0 }

// With returns a copy that also holds an index.
func (s Indexes) With(index int) Indexes {
	with := make(Indexes, max(len(s), index/8+1))
	copy(with, s)
	with[index/8] |= 1 << (index % 8)
	return with
}

// Below counts the indexes below a limit.
func (s Indexes) Below(limit int) (count int) {
	for at, eight := range s {
		count += bits.OnesCount8(eight & byte(1<<min(max(limit-8*at, 0), 8)-1))
	}
	return count
}
