package blueprint

import (
	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

func (v *value) route() (r api.Route) {
	v.object("a route, like {host: shop.example.com, port: 80}", keys{
		"host":       func(v *value) { r.Host = v.text() },
		"path":       func(v *value) { r.Path = v.text() },
		"port":       func(v *value) { r.Port = v.port() },
		"strip_path": func(v *value) { r.StripPath = v.boolean() },
		"protocol":   func(v *value) { r.Protocol = api.RouteProtocol(v.text()) },
		"tls":        func(v *value) { r.TLS = v.routeTLS() },
		"allow_http": func(v *value) { r.AllowHTTP = v.boolean() },
	})
	return r
}

func (v *value) routeTLS() (t api.RouteTLS) {
	if v.node.Kind == yaml.ScalarNode && v.node.Value == "auto" {
		return api.RouteTLS{Auto: true}
	}
	v.object("auto, or secrets like {certificate: shop-cert, key: shop-key}", keys{
		"auto":        func(v *value) { t.Auto = v.boolean() },
		"certificate": func(v *value) { t.Certificate = v.text() },
		"key":         func(v *value) { t.Key = v.text() },
	})
	return t
}

func (v *value) metrics() (m api.Metrics) {
	if v.node.Kind == yaml.ScalarNode {
		return api.Metrics{Port: v.port()}
	}
	v.object("a port, or {port: 9100, path: /metrics}", keys{
		"port": func(v *value) { m.Port = v.port() },
		"path": func(v *value) { m.Path = v.text() },
	})
	return m
}
