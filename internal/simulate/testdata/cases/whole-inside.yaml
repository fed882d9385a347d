# A reservation protects only what fits wholly inside it.
nodes: [{name: n, cpu: 8, memory: 8Gi}]
tenants:
  - {name: p, reserve: {cpu: 4, memory: 4Gi}}
  - {name: d, reserve: {cpu: 4, memory: 4Gi}}
work:
  - {name: p, tenant: p, count: 3, cpu: 3, memory: 3Gi}
  - {name: d, tenant: d, count: 2, cpu: 2, memory: 2Gi}
x-any-order: true
x-want:
  p: {running: 1}
  d: {running: 2}
