package policy

import (
	"fmt"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// routed says whether a route lets requests from beyond the cluster in. The port is the instance's, or one of the ingress's usual two.
func routed(to link.Service, port Port) (verdict api.Reachability) {
	for _, route := range to.Routes {
		if port.Protocol == api.TCP && (port.Number == route.Port || port.Number == api.DefaultHTTPPort || port.Number == api.DefaultHTTPSPort) {
			return api.Reachability{Allowed: true, Blueprint: to.Blueprint, Reason: fmt.Sprintf("%s routes HTTP for %s to port %d, through the ingress", to.Blueprint, route, route.Port)}
		}
	}
	return verdict
}
