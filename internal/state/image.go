package state

import (
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
)

// An Image binds a name to content.
type Image struct {
	link.ResolvedImage
	Tenant  string    `json:"tenant"`
	Name    string    `json:"name"`
	Updated time.Time `json:"updated"`
	// Version is the N of a NAME:vN that was numbered by the cluster, and so may be pruned by it.
	Version int `json:"version,omitempty"`
	// Tagged says that a user gave the name, so that no registry is asked about it.
	Tagged bool `json:"tagged,omitempty"`
}

// Key implements store.Row.
func (i Image) Key() string { return ImageKey(i.Tenant, i.Name) }

// ImageKey returns the key of the image that a tenant knows by name.
func ImageKey(tenant, name string) string { return tenant + ":" + api.CanonicalImageName(name) }

// ImageCounters is the table of ImageCounter.
var ImageCounters = store.NewTable[ImageCounter](Schema, "image-counters")

// An ImageCounter outlives the versions of a name, so that no number ever stands for two images.
type ImageCounter struct {
	// Latest is the key of NAME:latest.
	Latest string `json:"latest"`
	Last   int    `json:"last"`
}

// Key implements store.Row.
func (c ImageCounter) Key() string { return c.Latest }
