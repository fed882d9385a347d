# No eviction helps an instance that its own spread rules out.
nodes: [{name: n, count: 2, cpu: 1, memory: 1Gi, labels: {rack: r1}}]
work:
  - &db {name: db, service: true, cpu: 1, memory: 1Gi, priority: 50, spread: {rack: 1}}
  - {name: filler, cpu: 1, memory: 1Gi}
  - {<<: *db, at: 1m}
x-any-order: true
x-want:
  db: {running: 1, pending: 1, reason: rack}
  filler: {running: 1, evicted: 0}
