package api

import (
	"strings"
	"testing"
)

func TestRouteFaults(t *testing.T) {
	auto, supplied := RouteTLS{Auto: true}, RouteTLS{Certificate: "c", Key: "k"}
	for want, routes := range map[string][]Route{
		"":                                {{Host: "A.test.", TLS: auto}, {Host: "a.test", Path: "/api/"}, {Host: "*.a.test", TLS: supplied}, {Host: "*"}, {Host: "localhost"}},
		"0: a route needs a host":         {{Path: "/x"}},
		"0.host: \"https://a.test\" is":   {{Host: "https://a.test"}},
		"0.host: \"a.*.test\" is not":     {{Host: "a.*.test"}},
		"0.path: \"api\" is not":          {{Host: "a.test", Path: "api"}},
		"0.path: \"/a/*\" is not":         {{Host: "a.test", Path: "/a/*"}},
		"0.path: \"/a/../b\" is not":      {{Host: "a.test", Path: "/a/../b"}},
		"0.port: 70000 is not":            {{Host: "a.test", Port: 70000}},
		"0.protocol: unknown value":       {{Host: "a.test", Protocol: "grpc"}},
		"1: a.test/x is already routed":   {{Host: "a.test", Path: "/x"}, {Host: "A.test", Path: "/x/"}},
		"1.tls: another route gives":      {{Host: "a.test", TLS: auto}, {Host: "a.test", Path: "/x", TLS: supplied}},
		"only for one DNS name":           {{Host: "*.a.test", TLS: auto}},
		"and not for 192.0.2.1":           {{Host: "192.0.2.1", TLS: auto}},
		"needs the names of two secrets":  {{Host: "a.test", TLS: RouteTLS{Key: "k"}}},
		"is either ordered or supplied":   {{Host: "a.test", TLS: RouteTLS{Auto: true, Key: "k"}}},
		"routes: the blueprint has more ": make([]Route, maxRoutes+1),
	} {
		service := Service{Routes: routes}
		service.Image = "web"
		faults := Blueprint{Name: "shop", Services: map[string]Service{"web": service}}.WithDefaults().Validate()
		if len(faults) != min(len(want), 1) || want != "" && !strings.Contains(faults[0].Error(), want) {
			t.Errorf("want %q, got %v", want, faults)
		}
	}
}

func TestARouteGuessesNoPortThatTheServiceSpeaksAgainst(t *testing.T) {
	for want, service := range map[string]Service{
		"":                 {Publish: []Publish{{Port: 9090}, {Port: 8080, To: 80}}},
		"checks 8000, and": {Publish: []Publish{{Port: 53, Protocol: UDP}, {Port: 8080, To: 8000}}},
		"checks 3000, and": {Template: Template{Health: &Health{TCP: 3000}}},
	} {
		service.Image, service.Routes = "web", []Route{{Host: "a.test"}}
		faults := Blueprint{Name: "shop", Services: map[string]Service{"web": service}}.WithDefaults().Validate()
		if len(faults) != min(len(want), 1) || want != "" && !strings.Contains(faults[0].Error(), want) {
			t.Errorf("want %q, got %v", want, faults)
		}
	}
}
