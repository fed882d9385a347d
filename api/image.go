package api

import "time"

// An Image is a name that the cluster has bound to a digest.
type Image struct {
	Name     string      `json:"name"`
	Tenant   string      `json:"tenant"`
	Digest   string      `json:"digest"`
	Size     int64       `json:"size" doc:"Bytes of its layers as they are transferred, and of its disks without their holes."`
	Form     string      `json:"form" enum:"layers,disk,iso,mixed" doc:"What it is made of. All but layers need a VM."`
	Disk     int64       `json:"disk,omitempty" doc:"Bytes of its root disk, as a guest sees it."`
	Source   ImageSource `json:"source" enum:"registry,url,import,snapshot,build"`
	Version  int         `json:"version,omitempty" doc:"The N of a NAME:vN that a snapshot or a build made."`
	Imported bool        `json:"imported" doc:"The cluster keeps its original, for it did not come from a registry."`
	Nodes    []string    `json:"nodes,omitempty" doc:"The nodes that hold the original of an imported image."`
	UsedBy   []string    `json:"used_by,omitempty"`
	Updated  time.Time   `json:"updated"`
}

// An ImageSource is how an image has come to the cluster.
type ImageSource string

// The sources. A build is one of a blueprint's "images"; what a client builds from a Dockerfile, it imports.
const (
	SourceRegistry ImageSource = "registry"
	SourceURL      ImageSource = "url"
	SourceImport   ImageSource = "import"
	SourceSnapshot ImageSource = "snapshot"
	SourceBuild    ImageSource = "build"
)

// PullProgress is one message of an image pull. The last has Image or Error set.
type PullProgress struct {
	Done    int64  `json:"done"`
	Total   int64  `json:"total"`
	Image   *Image `json:"image,omitempty"`
	Error   string `json:"error,omitempty"`
	Warning string `json:"warning,omitempty" doc:"Why the image of a URL stays as it was."`
}

// An ExportFormat is what an image is exported as.
type ExportFormat string

// An OCI archive, the root disk as it is, and the root disk only if it has that format.
const (
	ExportArchive ExportFormat = "oci"
	ExportDisk    ExportFormat = "disk"
	ExportQcow2   ExportFormat = "qcow2"
	ExportRaw     ExportFormat = "raw"
	ExportISO     ExportFormat = "iso"
)

// DefaultKeptVersions is how many versions of an image are kept, besides those in use.
const DefaultKeptVersions = 5
