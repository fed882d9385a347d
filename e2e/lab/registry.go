//go:build linux

package lab

import (
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// RegistryAddress is where StartRegistry listens.
const RegistryAddress = "127.0.0.1:5000"

// A Registry is Debian's docker-registry.
type Registry struct {
	*Process
	host *Host
	// Dir is its storage.
	Dir string
}

// StartRegistry starts an empty registry on the host's loopback.
func (h *Host) StartRegistry() Registry {
	h.t.Helper()
	dir := h.t.TempDir()
	config := fmt.Sprintf("version: 0.1\nlog: {level: error}\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", dir, RegistryAddress)
	r := Registry{Start(h.t, h.Command("docker-registry", "serve", Write(h.t, "registry.yaml", config))), h, dir}
	Eventually(h.t, func() error {
		_, err := h.Net().Get("http://" + RegistryAddress + "/v2/")
		return err
	})
	return r
}

// Push pushes an image whose layers are the given tar files, and returns its digest.
func (r Registry) Push(repository string, config v1.Config, tars ...string) string {
	t := r.host.t
	t.Helper()
	image, err := mutate.Config(empty.Image, config)
	Check(t, err)
	for _, tar := range tars {
		layer, err := tarball.LayerFromFile(tar, tarball.WithCompressedCaching)
		Check(t, err)
		image, err = mutate.AppendLayers(image, layer)
		Check(t, err)
	}
	ref, err := name.ParseReference(RegistryAddress + "/" + repository)
	Check(t, err)
	Check(t, remote.Write(ref, image, remote.WithTransport(r.host.Net().Transport())))
	digest, err := image.Digest()
	Check(t, err)
	return digest.String()
}

// Downloads counts the blobs that have been sent to hostler, by the registry's access log.
func (r Registry) Downloads() (count int) {
	for line := range strings.Lines(r.Stdout.String()) {
		if strings.Contains(line, `"GET /v2/`) && strings.Contains(line, "/blobs/") && strings.Contains(line, `"hostler`) {
			count++
		}
	}
	return count
}
