//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
)

// ErrRefused marks a registry's answer that an image does not exist, or is not ours to have.
var ErrRefused = errors.New("the image was not found")

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// maxLayers is what fits in overlayfs's mount options, and more than Docker takes.
const maxLayers = 200

type registry struct{ transport http.RoundTripper }

func newRegistry(caDirs []string) *registry { return &registry{transport: newTransport(caDirs)} }

func (r *registry) options(ctx context.Context) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx), remote.WithTransport(r.transport), remote.WithPlatform(platform),
		remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("hostler"),
	}
}

// Resolve asks the registry which digest a name has now, and checks that the image can run here.
func (s *Store) Resolve(ctx context.Context, imageName string) (link.ResolvedImage, error) {
	ref, err := parseReference(imageName)
	if err != nil {
		return link.ResolvedImage{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	digest, err := s.registry.digestOf(ctx, ref)
	if err != nil {
		return link.ResolvedImage{}, err
	}
	repository := ref.Context().Name()
	r, err := atomicfile.Load[record](s.recordPath(digest))
	if err != nil {
		if r, err = s.registry.describe(ctx, repository, digest); err == nil {
			err = s.explainFull(s.saveRecord(digest, r))
		}
	}
	return link.ResolvedImage{Image: link.Image{Digest: digest.String(), Repository: repository}, Size: r.size()}, err
}

// parseReference allows plain HTTP for any registry on loopback, as Docker does. The transport refuses it elsewhere.
func parseReference(imageName string) (name.Reference, error) {
	ref, err := name.ParseReference(imageName)
	if err == nil && isLoopback(ref.Context().RegistryStr()) {
		return name.ParseReference(imageName, name.Insecure)
	}
	return ref, err
}

func (r *registry) digestOf(ctx context.Context, ref name.Reference) (v1.Hash, error) {
	if _, pinned := ref.(name.Digest); pinned {
		return v1.NewHash(ref.Identifier())
	}
	// HEAD does not count against pull quotas, but not every registry answers it in full.
	descriptor, err := remote.Head(ref, r.options(ctx)...)
	if err == nil {
		return descriptor.Digest, nil
	}
	if strings.HasPrefix(err.Error(), "HEAD ") {
		var full *remote.Descriptor
		if full, err = remote.Get(ref, r.options(ctx)...); err == nil {
			return full.Digest, nil
		}
	}
	return v1.Hash{}, explain(ref, err)
}

// describe fetches an image's manifest and configuration, which the library verifies.
func (r *registry) describe(ctx context.Context, repository string, digest v1.Hash) (record, error) {
	ref, err := parseReference(repository + "@" + digest.String())
	if err != nil {
		return record{}, err
	}
	image, err := remote.Image(ref, r.options(ctx)...)
	if err != nil && strings.Contains(err.Error(), "no child with platform") {
		return record{}, fmt.Errorf("%w: it has no variant for %s", ErrRefused, platform)
	}
	if err != nil {
		return record{}, explain(ref, err)
	}
	manifest, err := image.Manifest()
	if err != nil {
		return record{}, explain(ref, err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		return record{}, explain(ref, err)
	}
	return newRecord(manifest, config)
}

func newRecord(manifest *v1.Manifest, config *v1.ConfigFile) (record, error) {
	built := v1.Platform{OS: config.OS, Architecture: config.Architecture}
	switch {
	case len(config.RootFS.DiffIDs) != len(manifest.Layers):
		return record{}, fmt.Errorf("it is not a container image: it has %d layers, and its configuration lists %d", len(manifest.Layers), len(config.RootFS.DiffIDs))
	case built.OS != "" && built.OS != platform.OS, built.Architecture != "" && built.Architecture != platform.Architecture:
		return record{}, fmt.Errorf("it was built for %s, and this node is %s", built, platform)
	case len(manifest.Layers) > maxLayers:
		return record{}, fmt.Errorf("it has %d layers, over the limit of %d", len(manifest.Layers), maxLayers)
	}
	r := record{Config: config.Config}
	for i, blob := range manifest.Layers {
		r.Layers = append(r.Layers, layer{Digest: blob.Digest, Size: blob.Size, DiffID: config.RootFS.DiffIDs[i]})
	}
	return r, nil
}

func (r *registry) openBlob(ctx context.Context, repository string, digest v1.Hash) (io.ReadCloser, error) {
	ref, err := parseReference(repository + "@" + digest.String())
	if err != nil {
		return nil, err
	}
	blob, err := remote.Layer(ref.Context().Digest(digest.String()), r.options(ctx)...)
	if err != nil {
		return nil, explain(ref, err)
	}
	content, err := blob.Compressed()
	if err != nil {
		return nil, explain(ref, err)
	}
	return content, nil
}

// explain turns the library's error into its cause and what to do about it.
func explain(ref name.Reference, err error) error {
	host := ref.Context().RegistryStr()
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		switch answer.StatusCode {
		case http.StatusNotFound:
			return fmt.Errorf("%w in the registry %s; check its name and tag, or load it with `hostler image import`", ErrRefused, host)
		case http.StatusUnauthorized, http.StatusForbidden:
			return fmt.Errorf("%w, or the registry %s denies access to it; check its name, or run `docker login %s` on the node as the user that runs `hostler up`",
				ErrRefused, host, host)
		}
		return fmt.Errorf("the registry %s answered: %w", host, err)
	}
	if strings.Contains(err.Error(), "x509:") {
		return fmt.Errorf("the certificate of the registry %s is not trusted; put its CA in /etc/docker/certs.d/%s/ca.crt on the node: %w", host, host, err)
	}
	return fmt.Errorf("cannot get it from the registry %s; check its name and the node's network, or load it with `hostler image import`: %w", host, err)
}
