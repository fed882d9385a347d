package api

import (
	"time"
)

// A Node is a machine that runs the agent.
type Node struct {
	Name           string            `json:"name"`
	State          NodeState         `json:"state" enum:"up,suspect,down,frozen,draining"`
	Role           NodeRole          `json:"role" enum:"node,learner,server,leader"`
	Address        string            `json:"address" doc:"Where the other nodes reach it."`
	Partition      string            `json:"partition"`
	Labels         map[string]string `json:"labels,omitempty" doc:"Those of hostler up, and those that have been set since."`
	Overcommit     Overcommit        `json:"overcommit,omitzero"`
	Devices        []NodeDevice      `json:"devices,omitempty"`
	Traits         map[string]string `json:"traits,omitempty" doc:"What it has detected of itself."`
	Version        string            `json:"version"`
	Supervisor     string            `json:"supervisor,omitempty" doc:"The version of its supervisor, while that is still another binary."`
	Architecture   string            `json:"architecture"`
	CPU            float64           `json:"cpu" doc:"Cores for instances, after what is kept for the host, times its overcommit."`
	Memory         Size              `json:"memory" doc:"Memory for instances, after what is kept for the host, times its overcommit."`
	CPUReserved    float64           `json:"cpu_reserved"`
	MemoryReserved Size              `json:"memory_reserved"`
	DiskReserved   Size              `json:"disk_reserved"`
	Disk           Size              `json:"disk"`
	DiskFree       Size              `json:"disk_free" doc:"0 while it is not connected."`
	Instances      int               `json:"instances"`
	Reboot         *NodeReboot       `json:"reboot,omitempty" doc:"Present if its partition has reboot windows."`
	Problems       []string          `json:"problems,omitempty"`
	Usage
}

// A NodeDevice is a device, and how much of it is set aside.
type NodeDevice struct {
	Device
	Reserved float64 `json:"reserved" doc:"From 0 to 1."`
}

// Overcommit says how many times its hardware a node may be promised. A ratio that is left out is 1.
type Overcommit struct {
	CPU    float64 `json:"cpu,omitempty" minimum:"0.1" maximum:"100"`
	Memory float64 `json:"memory,omitempty" minimum:"0.1" maximum:"100"`
}

// A NodeChange replaces the settings of a node that it has. The instances that are there stay.
type NodeChange struct {
	Partition  string            `json:"partition,omitempty"`
	Labels     map[string]string `json:"labels,omitempty" doc:"An empty value removes the label."`
	Overcommit Overcommit        `json:"overcommit,omitzero"`
}

// NodeState says whether a node can take work. Only one that is up does.
type NodeState string

// The states of a node. One that is silent is suspect or down, even if it is also frozen or draining.
const (
	NodeUp       NodeState = "up"
	NodeSuspect  NodeState = "suspect"
	NodeDown     NodeState = "down"
	NodeFrozen   NodeState = "frozen"
	NodeDraining NodeState = "draining"
)

// NodeRole says what part a node has in keeping the cluster's state.
type NodeRole string

// The roles. A learner is a server that is catching up, and has no vote yet.
const (
	RoleNode    NodeRole = "node"
	RoleLearner NodeRole = "learner"
	RoleServer  NodeRole = "server"
	RoleLeader  NodeRole = "leader"
)

// A JoinTokenRequest asks for a token with which machines can join.
type JoinTokenRequest struct {
	Server bool     `json:"server,omitempty" doc:"They join as servers."`
	TTL    Duration `json:"ttl,omitempty" doc:"Default: 1h."`
}

// DefaultJoinTokenTTL is how long a join token lasts unless its request says otherwise.
const DefaultJoinTokenTTL = Duration(time.Hour)

// A JoinToken lets any number of machines join until it expires.
type JoinToken struct {
	ID      string    `json:"id"`
	Token   string    `json:"token,omitempty" doc:"Present only when it is made."`
	Server  bool      `json:"server"`
	Expires time.Time `json:"expires"`
}

// A Check is one finding about a machine or the cluster.
type Check struct {
	Name   string      `json:"name"`
	Status CheckStatus `json:"status" enum:"ok,warning,failed"`
	Detail string      `json:"detail"`
}

// CheckStatus grades a Check.
type CheckStatus string

// The grades. With a warning, Hostler works within the limit that the detail names.
const (
	CheckPassed  CheckStatus = "ok"
	CheckWarning CheckStatus = "warning"
	CheckFailed  CheckStatus = "failed"
)
