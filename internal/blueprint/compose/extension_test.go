package compose

import (
	"fmt"
	"testing"
)

func TestTheExtensionAddsABlueprintsKeys(t *testing.T) {
	dir := tree{
		"compose.yaml": `
x-hostler:
  tenant: eng
  allow: [{from: web, to: billing/api, ports: [443]}]
services:
  web:
    image: nginx
    network_mode: none
    restart: always
    x-hostler: {rollout: {canary: 1}}
    depends_on: {migrate: {condition: service_completed_successfully}}
  migrate:
    image: shop
    network_mode: none
    volumes: ["data:/data"]
    x-hostler: {timeout: 5m}
volumes:
  data: {x-hostler: {class: ceph, size: 20Gi}}
`,
		"compose.override.yaml": "services:\n  web:\n    x-hostler: {routes: [{host: $HOST, tls: auto}]}\n",
	}.write(t)
	equal(t, "the blueprint", load(t, Options{Dir: dir, Environ: []string{"HOST=shop.example.com"}}).Blueprint, native(t, dir, `
name: shop
tenant: eng
services:
  web: {image: nginx, after: [migrate], rollout: {canary: 1}, routes: [{host: shop.example.com, tls: auto}]}
jobs:
  migrate: {image: shop, timeout: 5m, volumes: {/data: data}}
volumes:
  data: {class: ceph, size: 20Gi}
allow: [{from: web, to: billing/api, ports: [443]}]
`))
}

func TestWhatTheExtensionReplacesIsNamed(t *testing.T) {
	dir := tree{"compose.yaml": `
services:
  web:
    image: nginx
    devices: [example.com/fpga=0]
    deploy: {update_config: {parallelism: 2}, placement: {max_replicas_per_node: 1}}
    x-hostler: {rollout: {canary: 1}, spread: {rack: 1}, devices: [example.com/nic]}
`}.write(t)
	warnings := load(t, Options{Dir: dir}).Warnings
	for _, want := range []string{"rollout: it replaces all of deploy.update_config", "spread: it replaces deploy.placement", "devices: it replaces the CDI devices"} {
		contains(t, warnings, "services.web.x-hostler."+want)
	}
}

func TestFaultsOfTheExtensionHaveTheirPlace(t *testing.T) {
	for line, want := range map[string]string{
		"x-hostler: {route: []}":                 `:5:5: services.web.x-hostler: unknown key "route"; did you mean "routes"?`,
		"x-hostler: {count: 3}":                  "services.web.x-hostler.count: this key is not taken here",
		"x-hostler: {env: {A: 1.10}}":            "services.web.x-hostler.env: this key is not taken here",
		"deploy: {x-hostler: {priority: 2}}":     "services.web.deploy.x-hostler: it goes on a service",
		"restart: always\ninclude: [other.yaml]": "other.yaml:1:1: x-hostler: at the top it counts only in the project's own files",
		"x-hostler: [routes]":                    ":5:5: services.web.x-hostler: ",
		`x-hostler: {routes: [{host: "a b"}]}`:   ":5:27: services.web.x-hostler.routes.0.host: ",
		"routes: [{host: shop.example.com}]":     `unknown key "routes"; a blueprint's keys go under x-hostler`,
		"x-hostler: {rollout: {canary: seven}}":  "x-hostler: rollout.canary: ",

		"volumes: ['data:/a']\nvolumes: {data: {driver_opts: {o: bind, device: /srv}, x-hostler: {size: 1Gi}}}": "volumes.data.x-hostler: this is the node's own /srv",
	} {
		text := "version: '3'\nservices:\n  web:\n    image: nginx\n    " + line + "\n"
		if !Is(File{"shop.yml", []byte(text)}) {
			t.Errorf("with %s it is not taken for a Compose file", line)
		}
		_, err := Load(t.Context(), Options{Dir: tree{"compose.yaml": text, "other.yaml": "x-hostler: {tenant: eng}\nservices: {db: {image: db}}"}.write(t)})
		contains(t, []string{fmt.Sprint(err)}, want)
	}
}
