package api

import (
	"fmt"
	"time"
)

// State is the stage of an instance's life.
type State string

// The states of an instance.
const (
	StatePending   State = "pending"
	StateStarting  State = "starting"
	StateRunning   State = "running"
	StatePaused    State = "paused"
	StateStopping  State = "stopping"
	StateStopped   State = "stopped"
	StateSucceeded State = "succeeded"
	StateFailed    State = "failed"
	StateLost      State = "lost"
)

// Finished reports whether the instance has exited and will not be started again.
func (s State) Finished() bool { return s == StateSucceeded || s == StateFailed }

// An Instance is one container, VM or process.
type Instance struct {
	ID         string      `json:"id"`
	Name       string      `json:"name" doc:"Such as shop/web-0."`
	Tenant     string      `json:"tenant"`
	Blueprint  string      `json:"blueprint"`
	Workload   string      `json:"workload"`
	Index      int         `json:"index"`
	Kind       Kind        `json:"kind"`
	Image      string      `json:"image"`
	Digest     string      `json:"digest"`
	Node       string      `json:"node"`
	State      State       `json:"state" enum:"pending,starting,running,paused,stopping,stopped,succeeded,failed,lost"`
	Ready      bool        `json:"ready"`
	Address    string      `json:"address"`
	Interfaces []Interface `json:"interfaces,omitempty" doc:"Its address on each network. The first is address."`
	Floating   string      `json:"floating,omitempty" doc:"The floating address of its index."`
	Ports      []Publish   `json:"ports,omitempty" doc:"The ports that its service publishes."`
	Devices    []Grant     `json:"devices,omitempty"`
	Try        int         `json:"try,omitempty" doc:"How many tries of its index have failed before, if it is a job's."`
	Lease      string      `json:"lease,omitempty" doc:"The ID of the lease that has it, if it is a pool's."`
	Lent       bool        `json:"lent,omitempty" doc:"It is leased to a tenant in which the caller has no role, so its lease and what it has said are left out."`
	Emulated   bool        `json:"emulated,omitempty" doc:"It is a VM on a node without working KVM, and so is slow."`
	Console    []Sign      `json:"console,omitempty" doc:"What a VM's console has shown since it was started."`
	MovingTo   string      `json:"moving_to,omitempty" doc:"The node to which a VM is migrating."`
	PID        int         `json:"pid" doc:"The main process on the node, or 0."`
	Restarts   int         `json:"restarts"`
	Reason     string      `json:"reason" doc:"Why it is not running and ready, or why it last exited."`
	LastExit   *Exit       `json:"last_exit,omitempty"`
	Created    time.Time   `json:"created"`
	Started    time.Time   `json:"started,omitzero"`
	Spec       *Template   `json:"spec,omitempty" doc:"Present when one instance is asked for."`
	Usage
}

// Exit says how a process ended.
type Exit struct {
	Code        int       `json:"code" doc:"The exit status; 128 plus the signal if one ended it; -1 if unknown."`
	Signal      string    `json:"signal,omitempty"`
	OutOfMemory bool      `json:"out_of_memory,omitempty"`
	Time        time.Time `json:"time"`
}

func (e Exit) String() string {
	switch {
	case e.OutOfMemory:
		return "killed for running out of memory (OOM)"
	case e.Signal != "":
		return "killed by " + e.Signal
	case e.Code < 0:
		return "ended with an unknown status"
	}
	return fmt.Sprintf("exited with code %d", e.Code)
}

// An AppliedBlueprint is a blueprint as the cluster holds it.
type AppliedBlueprint struct {
	Name     string                   `json:"name"`
	Tenant   string                   `json:"tenant"`
	Version  int                      `json:"version"`
	Updated  time.Time                `json:"updated"`
	Deleting bool                     `json:"deleting,omitempty"`
	Services map[string]ServiceStatus `json:"services"`
	Jobs     map[string]JobStatus     `json:"jobs,omitempty"`
	Pools    map[string]PoolStatus    `json:"pools,omitempty"`
	Spec     Blueprint                `json:"spec"`
}

// ServiceStatus is the present state of a service.
type ServiceStatus struct {
	Address  string   `json:"address" doc:"Balanced over the ready instances."`
	Floating []string `json:"floating,omitempty" doc:"The floating address of each index."`
	Digest   string   `json:"digest,omitempty"`
	Ready    int      `json:"ready"`
	Count    int      `json:"count"`
}

// An Explanation says why an object is in its present state.
type Explanation struct {
	Name    string   `json:"name"`
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	Waiting *Wait    `json:"waiting,omitempty" doc:"Present for what is pending, or has instances that are."`
	Events  []Event  `json:"events,omitempty"`
}

// A Wait says why something is pending. The details of its explanation say the same in words.
type Wait struct {
	Nodes       int        `json:"nodes"`
	Fitting     int        `json:"fitting"`
	RuledOut    []RuledOut `json:"ruled_out,omitempty"`
	NearestMiss string     `json:"nearest_miss,omitempty"`
	Place       int        `json:"place,omitempty" doc:"Its place among the pending instances of its partition, from 1."`
	Queued      int        `json:"queued"`
	Remedies    []string   `json:"remedies,omitempty" doc:"What would let it run."`
}

// RuledOut counts the nodes for which a constraint is the first that they fail.
type RuledOut struct {
	Constraint string `json:"constraint" doc:"A stable name, such as memory or spread."`
	Nodes      int    `json:"nodes"`
	Detail     string `json:"detail"`
}

// A LogLine is a piece of an instance's output.
type LogLine struct {
	Time    time.Time `json:"time"`
	Stream  string    `json:"stream" enum:"stdout,stderr"`
	Text    string    `json:"text" doc:"Without the newline."`
	Bytes   []byte    `json:"bytes,omitempty" doc:"The exact content, present if it is not valid UTF-8."`
	Partial bool      `json:"partial,omitempty" doc:"No newline followed; the stream's next piece continues the line."`
}

// Content returns the line's exact bytes, without the newline.
func (l LogLine) Content() []byte {
	if l.Bytes != nil {
		return l.Bytes
	}
	return []byte(l.Text)
}

// Version describes a build of Hostler.
type Version struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// A Page is part of a list.
type Page[T any] struct {
	Items []T    `json:"items"`
	Total int    `json:"total" doc:"How many there are on all pages."`
	Next  string `json:"next,omitempty" doc:"Pass as after to get the next page. Absent on the last."`
}
