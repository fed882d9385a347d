package state

import (
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// Rotations holds the latest Rotation of each kind.
var Rotations = store.NewTable[Rotation](Schema, "rotations")

// A Rotation says which keys the nodes are to hold. The keys themselves travel only over links.
type Rotation struct {
	Kind api.RotationKind `json:"kind"`
	Step api.RotationStep `json:"step"`
	// Old and New are fingerprints. New is empty until the leader has made it, and Old if that key is lost.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// Without holds the nodes that it does not wait for.
	Without  []string  `json:"without,omitempty"`
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
	// Waiting says what keeps it at its step, and Stuck that somebody must act.
	Waiting string `json:"waiting,omitempty"`
	Stuck   bool   `json:"stuck,omitempty"`
	// Overlap is how long the old admin tokens outlast it, and OldUntil when they expire.
	Overlap  api.Duration `json:"overlap,omitempty"`
	OldUntil time.Time    `json:"old_until,omitzero"`
}

// Key implements store.Row.
func (r Rotation) Key() string { return string(r.Kind) }

// RotationKey is the Subject of the operations that wait for a rotation.
func RotationKey(kind api.RotationKind) string { return "*rotate-" + string(kind) }

// RotationOf returns the latest rotation of a kind.
func RotationOf(v *store.View, kind api.RotationKind) Rotation {
	if stored := Rotations.Get(v, string(kind)); stored != nil {
		return *stored
	}
	return Rotation{Kind: kind, Step: api.StepNever}
}

// Running reports whether the rotation is under way.
func (r Rotation) Running() bool { return r.Step.Running() }

// InUse returns the fingerprint of the key that is to sign or seal.
func (r Rotation) InUse() string {
	if r.Step == api.StepDistribute {
		return r.Old
	}
	return r.New
}

// Keys returns the fingerprints of the keys that are to be held. Of authorities the one in use is first, and of sealing keys the older.
func (r Rotation) Keys() []string {
	keys := []string{r.New}
	if r.Step == api.StepSwitch && r.Kind == api.RotateCA {
		keys = []string{r.New, r.Old}
	} else if r.Step == api.StepSwitch || r.Step == api.StepDistribute {
		keys = []string{r.Old, r.New}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}
