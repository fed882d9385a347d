package blueprint

import (
	"github.com/hostler/hostler/api"
)

func (v *value) route() (r api.Route) {
	v.object("a route, like {host: shop.example.com, port: 80}", keys{
		"host": func(v *value) { r.Host = v.text() },
		"path": func(v *value) { r.Path = v.text() },
		"port": func(v *value) { r.Port = v.port() },
	})
	return r
}
