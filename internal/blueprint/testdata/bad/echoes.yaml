# Each line has one fault, from which no second error may follow.
nmae: shop
x-base: &base {image: x, cuont: 2, user: "a b"} # two here, however often it is used
services:
  a: {imgae: x}
  b: {image:x}
  c: {kind: [process], command: [ls]}
  d: {knid: process, command: [ls]}
  e: {kind: process, cmd: [ls]}
  f: {kind: process, command: ls -l}
  g: {image: x, health: {htpp: /, port: 80}}
  h: {image: x, health: {tcp: redis}}
  i: {image: x, publish: [{prot: 80}]}
  j: {image: x, publish: [53, {port: 53, protcol: udp}]}
  k: {image: x, publish: [{port: 54, address: [127.0.0.1]}, "127.0.0.2:54:54"]}
  l: {image: x, files: {/a: {txet: a}}}
  m: {<<: base}
  n: *base
  o: {<<: *base}
allow:
  - {form: a, to: b, ports: 80}
  - {from: a, to: b, port: 80}
  - {from: {a: b}, to: b, ports: 80}
