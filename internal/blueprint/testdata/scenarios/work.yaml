nodes: [{name: n, cpu: 1, memory: 1Gi, gpu: 1, labels: {rack: r1}}]
work:
  - {name: web, count: 1000000000, cpu: -1, gpu: 1.5}
  - {name: web, near: wep}
  - {count: per-node, gang: true}
  - {name: lease, renew: {at: 1h, for: 1h}}
  - {name: late, at: 2h, duration: 900000h, renew: {at: 1h, for: 1h}}
  - {name: held, gpu: 1, placed: [m, n, {node: n, devices: [{name: gpu=7, milli: 1000}]}]}
fail: [m, {rack: r2}, {room: a}, {at: 1h}]
