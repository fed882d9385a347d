package link

import (
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hostler/hostler/api"
)

// An Image is image content, and where to get it.
type Image struct {
	Digest string `json:"digest"`
	// Repository is empty for an imported image.
	Repository string `json:"repository,omitempty"`
	// Architectures lists those that it has content for, as Go spells them, in order and with commas between. It is empty if that is not known.
	Architectures string `json:"architectures,omitempty"`
	// Form says what can start it, and Disk is the size of its root drive as a guest sees it, or 0.
	Form Form  `json:"form,omitempty"`
	Disk int64 `json:"disk,omitempty"`
}

// Same reports whether two name the same content in the same place, whatever else each knows of it.
func (i Image) Same(other Image) bool {
	return i.Digest == other.Digest && i.Repository == other.Repository
}

// ResolvedImage is a node's answer about an image.
type ResolvedImage struct {
	Image
	Size   int64  `json:"size"`
	Origin Origin `json:"origin,omitzero"`
	// Source is set by the leader, for an image that was made in the cluster.
	Source api.ImageSource `json:"source,omitempty"`
}

// An Origin is what a URL's server said of the file, to tell later whether that has changed. Any of it may be missing.
type Origin struct {
	ETag     string `json:"etag,omitempty"`
	Modified string `json:"modified,omitempty"`
	Length   int64  `json:"length,omitempty"`
}

// PullProgress is one message of a pull. The last has Image or Error set.
type PullProgress struct {
	Done  int64          `json:"done"`
	Total int64          `json:"total"`
	Image *ResolvedImage `json:"image,omitempty"`
	Error string         `json:"error,omitempty"`
	// Elsewhere says that another node might not meet the error.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

// A Form is what an image is made of.
type Form string

// The forms. All but the first need a VM.
const (
	// FormLayers is a container's image.
	FormLayers Form = ""
	// FormDisk boots from its root drive, and FormISO from a CD.
	FormDisk Form = "disk"
	FormISO  Form = "iso"
	// FormMixed is layers, and a root drive with what a VM has written over them.
	FormMixed Form = "mixed"
)

// A BlobRequest asks for part of an image. A node sends it to the leader, which passes it on to another.
type BlobRequest struct {
	Image  Image
	Blob   string
	Offset int64
	Fenced bool
}

// Path returns the request as a path.
func (r BlobRequest) Path() string {
	query := url.Values{
		"image": {r.Image.Digest}, "repository": {r.Image.Repository}, "blob": {r.Blob}, "offset": {strconv.FormatInt(r.Offset, 10)},
	}
	if r.Fenced {
		query.Set(FencedParameter, "true")
	}
	return "/blobs?" + query.Encode()
}

// BlobRequestOf is the inverse of Path.
func BlobRequestOf(r *http.Request) BlobRequest {
	query := r.URL.Query()
	offset, _ := strconv.ParseUint(query.Get("offset"), 10, 63)
	return BlobRequest{Image{Digest: query.Get("image"), Repository: query.Get("repository")}, query.Get("blob"), int64(offset), query.Has(FencedParameter)}
}

// SendBlob answers with content. If that breaks, so does the answer, which must not be taken for a whole one.
func SendBlob(w http.ResponseWriter, content io.ReadCloser) {
	defer content.Close()
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler)
	}
}
