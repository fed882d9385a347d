# Each line has two faults, and neither may hide the other.
services:
  a: {count: many}
  b: {replicas: 2}
  c: {kind: process, memory: lots}
  d: {image: x, health: {interval: soon}}
  e: {image: x, health: {port: 80, retries: -1}}
  f: {image: x, health: {http: /, tcp: 80, timeuot: 1s}}
  g: {image: x, publish: [80, {port: 80, to: http}]}
  h: {image: x, publish: [{to: 80, protocol: sctp}]}
  i: {image: x, files: {/a: {mode: 999}}}
  j: {image: x, files: {a: {text: a, mode: 999}}}
  k: {image: x, files: {/a: {text: a, path: no-such-file}}}
  l: {image: X, imgae: x}
  m: {image: x, after: [[a], nobody]}
  n: {<<: base, image: X}
allow:
  - {form: a, to: b}
  - {from: outside, to: 10.0.0.0/8, ports: {a: b}}
tennant: eng # and the name is missing
