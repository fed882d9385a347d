//go:build linux

package image

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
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

// A refusal is ErrRefused in words of its own.
type refusal string

func (r refusal) Error() string      { return string(r) }
func (refusal) Is(target error) bool { return target == ErrRefused }

// A setupError is a fault in the node's own files, which its text names.
type setupError struct{ error }

// A keychain reads Docker's credentials file.
type keychain struct{}

// Resolve implements authn.Keychain.
func (keychain) Resolve(registry authn.Resource) (authn.Authenticator, error) {
	found, err := authn.DefaultKeychain.Resolve(registry)
	if err != nil {
		return nil, setupError{fmt.Errorf("read the node's Docker credentials for %s: %w", registry.RegistryStr(), err)}
	}
	return found, nil
}

// maxIndexDepth bounds indexes that list further indexes.
const maxIndexDepth = 4

// maxLayers is what fits in overlayfs's mount options, and more than Docker takes.
const maxLayers = 200

type registry struct{ transport http.RoundTripper }

func (r *registry) options(ctx context.Context) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx), remote.WithTransport(r.transport),
		remote.WithAuthFromKeychain(keychain{}), remote.WithUserAgent("hostler"),
	}
}

// Resolve asks the registry which digest a name has now, and which architectures that is for. This node's need not be among them.
func (s *Store) Resolve(ctx context.Context, imageName string) (link.ResolvedImage, error) {
	ref, err := parseReference(imageName)
	if err != nil {
		return link.ResolvedImage{}, refusal("it is not an image name; write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case")
	}
	digest, err := s.registry.digestOf(ctx, ref)
	if err != nil {
		return link.ResolvedImage{}, err
	}
	repository := ref.Context().Name()
	r, err := atomicfile.Load[record](s.recordPath(digest))
	// A record from a peer or an earlier release lacks the architectures, but will do if the registry does not answer.
	// That of an import will not: it is one tenant's, and its digest is no secret.
	if known := err == nil && (r.Offered != nil || len(r.Blobs) == 0); !known || r.Offered == nil {
		if described, failure := s.registry.describe(ctx, repository, digest, true); failure == nil || !known {
			r, err = described, failure
		}
		if err == nil {
			err = r.checkPullable()
		}
		if err == nil && r.checkPlatform() == nil {
			err = s.explainFull(s.saveRecord(digest, r))
		}
	}
	resolved := link.ResolvedImage{Image: link.Image{Digest: digest.String(), Repository: repository}, Size: r.size()}
	if r.Offered != nil {
		resolved.Architectures = *r.Offered
	}
	return resolved, err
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
	if strings.HasPrefix(err.Error(), "HEAD ") || strings.Contains(err.Error(), "response did not include") {
		var full *remote.Descriptor
		if full, err = remote.Get(ref, r.options(ctx)...); err == nil {
			return full.Digest, nil
		}
	}
	return v1.Hash{}, explain(ref, err)
}

// describe fetches an image's manifest and configuration, which the library verifies.
// Of an index it takes this node's variant, or with orForeign, failing that, another for Linux.
func (r *registry) describe(ctx context.Context, repository string, digest v1.Hash, orForeign bool) (record, error) {
	ref, err := parseReference(repository + "@" + digest.String())
	if err != nil {
		return record{}, err
	}
	if digest.Algorithm != "sha256" {
		return record{}, errDigestKind
	}
	descriptor, err := remote.Get(ref, r.options(ctx)...)
	if err != nil {
		return record{}, explain(ref, err)
	}
	index, _ := decode[v1.IndexManifest](bytes.NewReader(descriptor.Manifest))
	var described record
	own := ownVariant(index.Manifests)
	switch other := slices.IndexFunc(index.Manifests, func(d v1.Descriptor) bool { return d.Platform != nil && isForLinux(d) }); {
	case len(index.Manifests) == 0 && !descriptor.MediaType.IsIndex():
		described, err = describeImage(ref, descriptor)
	case own >= 0:
		described, err = r.describe(ctx, repository, index.Manifests[own].Digest, orForeign)
	case orForeign && other >= 0:
		described, err = r.describe(ctx, repository, index.Manifests[other].Digest, false)
		described.Architecture = index.Manifests[other].Platform.Architecture
	default:
		err = noVariant(index.Manifests)
	}
	if described.Offered = new(described.Architecture); len(index.Manifests) > 0 {
		described.Offered = new(architecturesOf(index.Manifests))
	}
	return described, err
}

func describeImage(ref name.Reference, descriptor *remote.Descriptor) (record, error) {
	image, err := descriptor.Image()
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

// A registryImage is an image as its registry gives it.
type registryImage struct {
	registry   *registry
	repository string
}

func (i registryImage) describe(ctx context.Context, digest v1.Hash) (record, error) {
	return i.registry.describe(ctx, i.repository, digest, false)
}

func (i registryImage) openLayer(ctx context.Context, l layer, _ Progress) (io.ReadCloser, error) {
	return i.registry.openBlob(ctx, i.repository, l.Digest)
}

// explain turns the library's error into its cause and what to do about it.
func explain(ref name.Reference, err error) error {
	host := ref.Context().RegistryStr()
	// These come first: where plain HTTP was tried too, err also holds the answer to that.
	if fenced, ok := errors.AsType[fenceError](err); ok {
		return fenced
	}
	if fault, ok := errors.AsType[setupError](err); ok {
		return fault
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		if _, unknown := errors.AsType[x509.UnknownAuthorityError](untrusted); !unknown {
			return fmt.Errorf("the certificate of the registry %s is not valid: %w; check the node's clock, and else tell those who run the registry", host, untrusted.Err)
		}
		return fmt.Errorf("the certificate of the registry %s is not trusted; put its CA in /etc/docker/certs.d/%s/ca.crt on the node: %w", host, host, untrusted.Err)
	}
	if errors.Is(err, errSchema1) {
		return errSchema1
	}
	if isMismatch(err) {
		return fmt.Errorf("what the registry %s sent does not match its digest; it is damaged or has been altered", host)
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		switch answer.StatusCode {
		case http.StatusNotFound:
			return fmt.Errorf("%w in the registry %s; check its name and tag, or load it with `hostler image import`", ErrRefused, host)
		case http.StatusUnauthorized, http.StatusForbidden:
			return fmt.Errorf("%w, or the registry %s denies access to it; check its name, or run `docker login %s` on the node as the user that runs `hostler up`",
				ErrRefused, host, host)
		case http.StatusTooManyRequests:
			return fmt.Errorf("the registry %s limits how much is pulled; try again later, or for a higher limit run `docker login %[1]s` on the node as the user that runs `hostler up`: %w", host, err)
		}
		return fmt.Errorf("the registry %s answered: %w; try again later, or tell those who run it", host, err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) && !isLoopback(host) {
		return fmt.Errorf("the registry %s speaks plain HTTP, which is used only on loopback; give it a certificate", host)
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		err = cause // once, and not for each scheme that was tried
	}
	return fmt.Errorf("cannot get it from the registry %s; check its name and the node's network, or load it with `hostler image import`: %w", host, err)
}
