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
	// OldUntil is when the old admin tokens expire.
	OldUntil time.Time `json:"old_until,omitzero"`
}

// Key implements store.Row.
func (r Rotation) Key() string { return string(r.Kind) }

// RotationOf returns the latest rotation of a kind.
func RotationOf(v *store.View, kind api.RotationKind) Rotation {
	if stored := Rotations.Get(v, string(kind)); stored != nil {
		return *stored
	}
	return Rotation{Kind: kind, Step: api.StepNever}
}

// Running reports whether the rotation is under way.
func (r Rotation) Running() bool { return api.Rotation{Step: r.Step}.Running() }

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
