package link

import "time"

// Counters is what an instance has used since its start, or a machine since its boot, and the memory that it holds now.
type Counters struct {
	CPU    time.Duration `json:"cpu"`
	Memory int64         `json:"memory"`
	Traffic
}

// Traffic counts bytes.
type Traffic struct {
	Received int64 `json:"in,omitempty"`
	Sent     int64 `json:"out,omitempty"`
}

// Usage is a node's reading of its counters. It is never stored.
type Usage struct {
	// Elapsed is the time since the link's last reading, or 0 for its first.
	Elapsed time.Duration `json:"elapsed"`
	// Cores and Memory are all that the machine has.
	Cores   int      `json:"cores"`
	Memory  int64    `json:"memory"`
	Machine Counters `json:"machine"`
	// Instances holds those that have processes, by ID.
	Instances map[string]Counters `json:"instances,omitempty"`
}
