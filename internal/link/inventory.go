package link

// An Inventory is what a node finds on its disk and in its kernel, whatever it has been told or has reported. All are IDs.
type Inventory struct {
	// Instances holds those that have left a directory or a cgroup, and Running those that have a process.
	Instances []string `json:"instances,omitempty"`
	Running   []string `json:"running,omitempty"`
	Volumes   []string `json:"volumes,omitempty"`
}
