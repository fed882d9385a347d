package state

import (
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// An Image binds a name to content.
type Image struct {
	link.ResolvedImage
	Tenant  string    `json:"tenant"`
	Name    string    `json:"name"`
	Updated time.Time `json:"updated"`
}

// Key implements store.Row.
func (i Image) Key() string { return ImageKey(i.Tenant, i.Name) }

// ImageKey returns the key of the image that a tenant knows by name.
func ImageKey(tenant, name string) string { return tenant + ":" + api.CanonicalImageName(name) }
