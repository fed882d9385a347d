package state

import (
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// A Reboot is a node's next one, or the one that is under way. It is zero for a node that has no window.
type Reboot struct {
	api.NodeReboot
	// Calendar is a hash of the settings from which the window was chosen.
	Calendar string `json:"calendar"`
	// LastTurn is when its last turn began.
	LastTurn time.Time `json:"last_turn,omitzero"`

	// The rest is set during its turn. The order's ID is that of the drain, and the node is sent it once it is Ordered.
	Order   link.Reboot `json:"order,omitzero"`
	Ordered time.Time   `json:"ordered,omitzero"`
	// Resume says that the node is draining only for this, and not because an admin said so.
	Resume bool `json:"resume,omitempty"`
	// Failure is the node's word that the command did not work.
	Failure string `json:"failure,omitempty"`
}

// InTurn reports whether the node is being drained for its reboot, or has been told to reboot and is not back.
func (r Reboot) InTurn() bool { return r.Order.ID != "" }
