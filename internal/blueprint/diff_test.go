package blueprint_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hostler/hostler/internal/blueprint"
)

func TestDiff(t *testing.T) {
	web := func(keys string) string { return "services: {web: {image: x, " + keys + "}}" }
	for name, c := range map[string]struct{ old, next, want string }{
		"defaults spelt out": {web(""), web("count: 1, cpu: 100m, restart: always, command: [], after: []"), ""},
		"other spellings":    {web("memory: 1Gi, publish: 80"), web("memory: 1024m, publish: {port: 80, to: 80}"), ""},
		"first version":      {"", web("count: 2"), "create web: count: 2"},
		"renamed":            {web(""), "services: {www: {image: x}}", "delete web: count: 1\ncreate www: count: 1"},
		"scaled":             {web(""), web("count: 0"), "update web: count: 1 -> 0"},
		"published":          {web(""), web("publish: 80"), `update web: publish: (none) -> [{"port":80,"to":80,"protocol":"tcp"}]`},
		"resized":            {web("memory: 1Gi"), web("memory: 2Gi, count: 2"), "replace web: count: 1 -> 2; memory: 1Gi -> 2Gi"},
		"entrypoint cleared": {web(""), web("entrypoint: []"), "replace web: entrypoint: (none) -> []"},
		"nested":             {web("health: {tcp: 1}"), web("health: {tcp: 2}"), "replace web: health.tcp: 1 -> 2"},
		"long value":         {web("user: a"), web("user: " + strings.Repeat("é", 101)), "replace web: user: a -> " + strings.Repeat("é", 100) + "…"},
		"long list": {
			web("routes: [{host: a.test}, {host: b.test}]"), web("routes: [{host: a.test}, {host: b.test, port: 8000}]"), "update web: routes.1.port: 80 -> 8000",
		},
		"values stay private": {
			web("env: {A: secret, B: secret}"), web("env: {B: other, C: secret}, files: {/key: {text: secret}}"),
			"replace web: env.A: removed; env.B: changed; env.C: added; files./key: added",
		},
		"others are left alone": {
			"services: {a: {image: x}, b: {image: x}}", "services: {a: {image: x}, b: {image: y}}", "replace b: image: x -> y",
		},
		"cluster defaults spelt out": {web(""), web("networks: default, reschedule_after: 30s, exclusive: false"), ""},
		"networks": {
			web("") + "\nnetworks: {a: {range: 10.1.0.0/24}}", web("") + "\nnetworks: {b: {range: 10.2.0.0/24}}",
			"update : no longer declare the network a; declare the network b as 10.2.0.0/24",
		},
		"rules": {
			web("") + "\nallow: [{from: web, to: outside, ports: 80}, {from: web, to: web, ports: 1}]",
			web("") + "\nallow: [{from: web, to: web, ports: 1/tcp}, {from: web, to: outside, ports: [443, 53/udp]}]",
			"update : allow web to outside on 443, 53/udp; no longer allow web to outside on 80",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var old blueprint.Version
			if c.old != "" {
				old.Spec = mustRead(t, "name: shop\n"+c.old)
			}
			if diff := cmp.Diff(c.want, changes(old, blueprint.Version{Spec: mustRead(t, "name: shop\n"+c.next)})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestDiffSeesATagMove(t *testing.T) {
	spec := mustRead(t, "name: shop\nservices: {web: {image: nginx}}")
	at := func(digit string) blueprint.Version {
		return blueprint.Version{Spec: spec, Digests: map[string]string{"web": "sha256:" + strings.Repeat(digit, 64)}}
	}
	if got := changes(at("a"), at("b")); got != "replace web: image: nginx moved from sha256:aaaaaaaaaaaa to sha256:bbbbbbbbbbbb" {
		t.Errorf("got %q", got)
	}
}

func changes(old, next blueprint.Version) string {
	var lines []string
	for _, change := range blueprint.Diff(old, next) {
		lines = append(lines, fmt.Sprintf("%s %s: %s", change.Action, change.Workload, strings.Join(change.Details, "; ")))
	}
	return strings.Join(lines, "\n")
}
