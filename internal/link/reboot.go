package link

import "time"

// RebootPatience is how long a reboot may take, from its order to the node's return.
const RebootPatience = 15 * time.Minute

// A Reboot orders a node to run a command, once for each ID, and only in the boot and before the time that it names.
type Reboot struct {
	ID       string    `json:"id"`
	Boot     string    `json:"boot"`
	NotAfter time.Time `json:"not_after"`
	Command  []string  `json:"command,omitempty"`
}

// A RebootFailure answers a Reboot that will not happen. One that does is answered by the machine's next boot ID.
type RebootFailure struct {
	ID     string `json:"id"`
	Reason string `json:"reason,omitempty"`
}
