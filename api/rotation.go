package api

import "time"

// OperationRotate waits for a rotation. Its Target is the RotationKind.
const OperationRotate OperationKind = "rotate"

// A RotationKind is what a rotation replaces.
type RotationKind string

// The kinds of rotation.
const (
	RotateCA      RotationKind = "ca"
	RotateSecrets RotationKind = "secrets"
	RotateAdmin   RotationKind = "admin"
)

// Steps returns those that a rotation goes through before it is done.
func (k RotationKind) Steps() []RotationStep {
	if k == RotateAdmin {
		return []RotationStep{StepSwitch}
	}
	return []RotationStep{StepDistribute, StepSwitch, StepRetire}
}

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

// Running reports whether a rotation at the step is under way.
func (s RotationStep) Running() bool { return s != StepNever && s != StepDone }

// AdminTokenPrefix and a server's name are the ID of the token in its admin.json.
const AdminTokenPrefix = "admin@"

// MaxAdminOverlap is the longest that the old admin tokens can go on working.
const MaxAdminOverlap = Duration(24 * time.Hour)

// A RotationRequest starts a rotation, or joins the one that is under way.
type RotationRequest struct {
	Without []string `json:"without,omitempty" maxItems:"10000" doc:"Nodes that it need not wait for."`
	KeyLost bool     `json:"key_lost,omitempty" doc:"Replace a secrets key that no server has. What it sealed must be set again."`
	Overlap Duration `json:"overlap,omitempty" doc:"How long the old admin tokens go on working afterwards."`
}

// A Rotation is the latest of its kind.
type Rotation struct {
	Kind        RotationKind `json:"kind"`
	Step        RotationStep `json:"step" enum:"never,distribute,switch,retire,done"`
	Started     time.Time    `json:"started,omitzero"`
	Finished    time.Time    `json:"finished,omitzero"`
	Fingerprint string       `json:"fingerprint,omitempty" doc:"That of the key that signs or seals now."`
	OldUntil    time.Time    `json:"old_until,omitzero" doc:"When the old admin tokens stop working."`
	Waiting     string       `json:"waiting,omitempty" doc:"What the step waits for."`
}
