//go:build linux

package simulation

import (
	"fmt"
	"strings"

	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
)

// Nobody touches steady, so it must never be stopped. Hog asks for more than there is, and is destroyed before
// the cluster is to be at rest. All the others fit on one node together.
const steady, hog = "steady", "hog"

var (
	changing   = []string{"web", "db", "ci", "lab", hog}
	blueprints = map[string]string{
		steady: `
services:
  watch: {kind: process, command: [run], cpu: 0.1, count: per-node, reschedule_after: 1h}`,
		"web": `
services:
  cache: {kind: process, command: [run], cpu: 0.1, reschedule_after: 10s}
  front: {image: front-$VERSION, command: [$PROGRAM], cpu: 0.25, count: $COUNT, after: [cache], reschedule_after: 15s}
allow: [{from: front, to: cache, ports: [6379]}]`,
		"db": `
volumes: {data: {per_index: true}}
services:
  store: {kind: process, command: [run, v$VERSION], cpu: 0.25, count: $COUNT, volumes: {/data: data}, reschedule_after: 10s}
  lock: {kind: process, command: [deaf, v$VERSION], cpu: 0.25, count: $COUNT, exclusive: true, reschedule_after: 10s, stop_grace: 2s}`,
		"ci": `
pools:
  box: {image: box-$VERSION, command: [run], cpu: 0.25, ready: $COUNT, max: 6, reschedule_after: 10s}
jobs:
  batch: {kind: process, command: [sleep, $VERSIONs], cpu: 0.1, count: 2, reschedule_after: 10s}`,
		"lab": `
services:
  pet: {kind: vm, image: disk, cpu: 1, env: {V: "$VERSION"}, stop_grace: 5s}
  lone: {kind: vm, image: disk, cpu: 1, exclusive: true, reschedule_after: 10s, stop_grace: 5s}
  cattle: {kind: vm, image: disk, cpu: 1, disposable: true, env: {V: "$VERSION"}, reschedule_after: 10s, stop_grace: 5s}`,
		hog: `
services:
  big: {kind: process, command: [run, v$VERSION], cpu: 5, count: $COUNT0, reschedule_after: 10s}`,
	}
)

// A variant is a version of a blueprint. Only web has a bad one.
type variant struct {
	version, count int
	bad            bool
}

func propose(name string, v variant) control.Proposal {
	text := strings.NewReplacer(
		"$VERSION", fmt.Sprint(v.version), "$COUNT0", fmt.Sprint(3*v.count), "$COUNT", fmt.Sprint(v.count), "$PROGRAM", map[bool]string{false: "run", true: `"false"`}[v.bad],
	).Replace("tenant: default\nname: " + name + blueprints[name])
	spec, err := blueprint.Read(strings.NewReader(text), name, ".")
	if err != nil {
		panic(err)
	}
	proposal := control.Proposal{Spec: spec, Images: map[string]link.Image{}}
	for _, workload := range spec.Workloads() {
		if image := workload.Image; image != "" {
			proposal.Images[image] = link.Image{Digest: "sha256:" + image, Repository: "registry.invalid/any", Form: map[string]link.Form{"disk": link.FormDisk}[image]}
		}
	}
	return proposal
}
