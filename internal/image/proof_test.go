//go:build linux

package image

import (
	"bytes"
	"testing"
)

func TestADigestGivesNothingOfAnImport(t *testing.T) {
	s, host, secret := newStore(t), startRegistry(t), gzipped("file secret")
	imported := sure(s.Import(t.Context(), bytes.NewReader(tarOfDir(ociLayout(t, named(imageOf(secret), "", "")))), "app"))

	_, err := pull(t, s, host+"/app@"+imported.Digest)
	wantError(t, err, "was not found in the registry")

	claim := layerOf(tarOf("file other"), "gzip")
	claim.diffID = sure(secret.DiffID())
	_, err = pull(t, s, push(t, host+"/claim", imageOf(claim)))
	wantError(t, err, "instead of "+claim.diffID.String()[:19])
	_, err = load(t, s, tarOfDir(ociLayout(t, named(imageOf(claim), "", ""))), "claim")
	wantError(t, err, "instead of "+claim.diffID.String()[:19])

	// Whoever has the content shares the layer.
	wantFiles(t, "file secret", "more 1")(load(t, s, tarOfDir(ociLayout(t, named(imageOf(secret, gzipped("more 1")), "", ""))), "same"))
	wantFiles(t, "file secret")(pull(t, s, push(t, host+"/app", imageOf(secret))))
	wantFiles(t, "file secret")(ensure(t, s, imported.Image))
}
