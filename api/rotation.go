package api

import "time"

// A RotationKind is what a rotation replaces.
type RotationKind string

// The kinds of rotation.
const (
	RotateCA      RotationKind = "ca"
	RotateSecrets RotationKind = "secrets"
	RotateAdmin   RotationKind = "admin"
)

// A RotationStep is how far a rotation has come.
type RotationStep string

// The steps, in their order.
const (
	// StepNever is that of what has not been rotated yet.
	StepNever RotationStep = "never"
	// StepDistribute gives the new key to those who need it. Nothing uses it yet.
	StepDistribute RotationStep = "distribute"
	// StepSwitch makes new certificates or tokens, or seals all again. The old ones still work.
	StepSwitch RotationStep = "switch"
	// StepRetire takes the old key from all who have it.
	StepRetire RotationStep = "retire"
	StepDone   RotationStep = "done"
)

// How long the old admin tokens go on working.
const (
	DefaultAdminOverlap = Duration(5 * time.Minute)
	MaxAdminOverlap     = Duration(24 * time.Hour)
)

// A RotationRequest starts a rotation, or changes the one that is under way.
type RotationRequest struct {
	// Without names nodes that a rotation of the CA or of the secrets key need not wait for.
	Without []string `json:"without,omitempty" maxItems:"10000"`
	// KeyLost replaces a secrets key that no server has. What it sealed must be set again.
	KeyLost bool `json:"key_lost,omitempty"`
	// Overlap is how long the old admin tokens go on working. Left out, it is DefaultAdminOverlap.
	Overlap *Duration `json:"overlap,omitempty"`
}

// A Rotation is the latest of its kind.
type Rotation struct {
	Kind     RotationKind `json:"kind"`
	Step     RotationStep `json:"step" enum:"never,distribute,switch,retire,done"`
	Started  time.Time    `json:"started,omitzero"`
	Finished time.Time    `json:"finished,omitzero"`
	// Fingerprint is that of the key that signs or seals now.
	Fingerprint string `json:"fingerprint,omitempty"`
	// OldUntil is when the old admin tokens stop working.
	OldUntil time.Time `json:"old_until,omitzero"`
	// Waiting holds the nodes that the step waits for.
	Waiting []string `json:"waiting,omitempty"`
	// Blocked says why it will not go on by itself, and what to do.
	Blocked string `json:"blocked,omitempty"`
}

// Running reports whether the rotation is under way.
func (r Rotation) Running() bool { return r.Step != StepNever && r.Step != StepDone }
