package api

import "time"

// An Image is a name that the cluster has bound to a digest.
type Image struct {
	Name     string    `json:"name"`
	Digest   string    `json:"digest"`
	Size     int64     `json:"size" doc:"Bytes of its layers, as they are transferred."`
	Imported bool      `json:"imported" doc:"It came from image import, not from a registry."`
	Nodes    []string  `json:"nodes,omitempty" doc:"The nodes that hold the original of an imported image."`
	UsedBy   []string  `json:"used_by,omitempty"`
	Updated  time.Time `json:"updated"`
}

// PullProgress is one message of an image pull. The last has Image or Error set.
type PullProgress struct {
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
	Image *Image `json:"image,omitempty"`
	Error string `json:"error,omitempty"`
}
