//go:build linux

package image

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

func runsHere(variant v1.Descriptor) bool {
	return variant.Platform == nil || variant.Platform.Satisfies(platform)
}

func isForLinux(variant v1.Descriptor) bool {
	return variant.Platform == nil || variant.Platform.OS == platform.OS
}

// architecturesOf returns what an index offers, as in link.Image. If a variant does not say what it is for, there is no telling.
func architecturesOf(variants []v1.Descriptor) string {
	var found []string
	for _, variant := range variants {
		if variant.Platform == nil {
			return ""
		}
		if isForLinux(variant) {
			found = append(found, variant.Platform.Architecture)
		}
	}
	slices.Sort(found)
	return strings.Join(slices.Compact(found), ",")
}

func noVariant(variants []v1.Descriptor) error {
	var others []string
	for _, variant := range variants {
		// Attestations are listed as variants for unknown/unknown.
		if p := variant.Platform; p != nil && p.OS != "unknown" && !slices.Contains(others, p.String()) {
			others = append(others, p.String())
		}
	}
	if len(others) == 0 {
		return refusal("its index lists no image")
	}
	return refusal(fmt.Sprintf("it has no variant for this node's %s, only for %s", platform, strings.Join(others, ", ")))
}

// checkPlatform refuses an image that this node may know of or keep, but cannot run.
func (r record) checkPlatform() error {
	if r.Architecture != "" && r.Architecture != platform.Architecture {
		return fmt.Errorf("it was built for %s/%s, and this node is %s", platform.OS, r.Architecture, platform)
	}
	return nil
}
