package api

// A Route brings HTTP requests from every node's ingress to a service's ready instances.
type Route struct {
	Host string `json:"host"`
	Path string `json:"path,omitempty" doc:"A prefix. Default: /."`
	Port int    `json:"port,omitempty" doc:"The port in the instance. Default: 80."`
}

func (s Service) routesWithDefaults() []Route {
	return mapped(s.Routes, func(r Route) Route { return r })
}

func (b Blueprint) validateRoutes(f field) {}
