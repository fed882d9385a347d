package server

import "fmt"

// foreseeBuild stands in for an image that the client builds only when it applies, so that a plan asks no registry for it.
func (l *Leader) foreseeBuild(tenant, name string) resolution {
	if known := l.knownImage(tenant, name); known != nil {
		return resolution{ResolvedImage: known.ResolvedImage, warning: fmt.Sprintf("apply would build the image %s, and if it has changed, replace the instances that use it", name)}
	}
	return resolution{warning: fmt.Sprintf("image %s is not in the cluster yet; apply would build it", name)}
}
