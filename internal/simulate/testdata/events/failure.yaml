# A gang that loses a member stops as a whole, and per-node work wants nothing on a node that is down.
nodes:
  - {name: a, cpu: 5, memory: 8Gi, labels: {rack: r1}}
  - {name: b, cpu: 5, memory: 8Gi, labels: {rack: r2}}
  - {name: c, cpu: 5, memory: 8Gi, labels: {rack: r2}, state: down}
work:
  - {name: exporter, service: true, count: per-node, cpu: 1, memory: 1Gi}
  - {name: train, count: 2, gang: true, cpu: 4}
fail: [{rack: r1, at: 1h}]
x-allocated: {cpu: 0.2, memory: 0.125}
x-want:
  exporter: {nodes: [b], pending: 0}
  train: {running: 0, pending: 2, lost: 2, reason: the failure of a}
