package state

import (
	"net/http"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// A Move is how a VM's latest migration has ended.
type Move struct {
	ID    string    `json:"id"`
	At    time.Time `json:"at"`
	Error string    `json:"error,omitempty"`
	Cold  bool      `json:"cold,omitempty"`
	// Landing says that its status is still that of the old node.
	Landing bool `json:"landing,omitempty"`
}

// BoundKey is the value under which the VMs that move to a node are indexed.
func BoundKey(node string) string { return ">" + node }

// StalledReason describes a VM whose status says that it is stalled.
const StalledReason = "it stands still, because its node's disk is full; it goes on when there is room"

// FindInstance returns the instance with an ID.
func FindInstance(v *store.View, id string) (*Instance, error) {
	if instance := Instances.Get(v, id); instance != nil {
		return instance, nil
	}
	return nil, NoInstance(id)
}

// NoInstance returns the error for an ID that no instance has.
func NoInstance(id string) error {
	return api.Problemf(http.StatusNotFound, "there is no instance with the ID %.80q; `hostler ps` lists those that exist", id)
}
