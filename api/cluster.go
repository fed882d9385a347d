package api

import (
	"errors"
	"strings"
	"time"
)

// A Node is a machine that runs the agent.
type Node struct {
	Name           string            `json:"name"`
	State          NodeState         `json:"state" enum:"up,suspect,down,frozen,draining"`
	Role           NodeRole          `json:"role" enum:"node,learner,server,leader"`
	Address        string            `json:"address" doc:"Where the other nodes reach it."`
	Labels         map[string]string `json:"labels,omitempty"`
	Traits         map[string]string `json:"traits,omitempty" doc:"What it has detected of itself."`
	Version        string            `json:"version"`
	Architecture   string            `json:"architecture"`
	CPU            float64           `json:"cpu" doc:"Cores for instances, after what is kept for the host."`
	Memory         Size              `json:"memory" doc:"Memory for instances, after what is kept for the host."`
	CPUReserved    float64           `json:"cpu_reserved"`
	MemoryReserved Size              `json:"memory_reserved"`
	Disk           Size              `json:"disk"`
	DiskFree       Size              `json:"disk_free" doc:"0 while it is not connected."`
	Instances      int               `json:"instances"`
	Problems       []string          `json:"problems,omitempty"`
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

// A Tenant owns blueprints, networks and images.
type Tenant struct {
	Name string `json:"name" doc:"A path in the tree of tenants, such as eng/ci."`
}

// CheckTenantName returns an error unless name is DNS labels joined by slashes.
func CheckTenantName(name string) error {
	const deepest = 8
	if strings.Count(name, "/") >= deepest {
		return errors.New("the tenant is more than 8 levels deep; use a shorter path")
	}
	for part := range strings.SplitSeq(name, "/") {
		if err := CheckLabel(part); err != nil {
			return err
		}
	}
	return nil
}
