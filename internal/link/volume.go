package link

// A Volume tells a node to have one copy of a volume's data, or to delete it. A node never deletes a copy that it is not told of.
type Volume struct {
	ID string `json:"id"`
	// Name is such as shop/pgdata-0.
	Name string `json:"name"`
	Size int64  `json:"size,omitempty"`
	// Owner is its tenant, for the node to keep with it. It is not stored.
	Owner string `json:"owner,omitempty"`
	// Incoming marks a copy that an import or a move is to fill, and Fetch says that the node can ask for a move's content.
	Incoming bool `json:"incoming,omitempty"`
	Fetch    bool `json:"fetch,omitempty"`
	// Delete is never taken back.
	Delete bool `json:"delete,omitempty"`
	// Status is what the leader has on record. The node reports whenever it sees another.
	Status VolumeStatus `json:"status,omitzero"`
}

// VolumeStatus is the observed state of a copy.
type VolumeStatus struct {
	// Made stays set. Nothing mounts a copy before that is on record, and none is created afterwards.
	Made    bool `json:"made,omitempty"`
	Missing bool `json:"missing,omitempty"`
	// Limit is the size that is enforced, and Over says that it holds more than its Size.
	Limit int64  `json:"limit,omitempty"`
	Over  bool   `json:"over,omitempty"`
	Error string `json:"error,omitempty"`
	Gone  bool   `json:"gone,omitempty"`
}
