package api

// A VolumeSpec declares a directory on one node, which outlives the instances that mount it.
type VolumeSpec struct {
	Size     Size `json:"size,omitempty" doc:"Default: no limit."`
	PerIndex bool `json:"per_index,omitempty" doc:"Each index of a workload gets one of its own. Otherwise all that mount it share it, and its node."`
}

// A Mount puts a volume, or a path of the node, into an instance.
type Mount struct {
	Volume   string `json:"volume,omitempty" doc:"One that the blueprint declares."`
	Host     string `json:"host,omitempty" doc:"An absolute path on whichever node the instance gets."`
	Subpath  string `json:"subpath,omitempty" doc:"A directory inside the volume."`
	ReadOnly bool   `json:"read_only,omitempty"`
	NoSeed   bool   `json:"no_seed,omitempty" doc:"Do not fill an empty volume with what the image has at the path."`
}

func (b Blueprint) validateVolumes(f field) {}
