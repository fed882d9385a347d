# Each has its reservation, and they split the other 6 evenly. A priority counts only inside its tenant.
nodes: [{name: n, cpu: 12, memory: 12Gi}]
tenants:
  - {name: a, reserve: {cpu: 2, memory: 2Gi}}
  - {name: b, reserve: {cpu: 4, memory: 4Gi}}
work:
  - {name: a, tenant: a, count: 12, cpu: 1, memory: 1Gi, priority: 100}
  - {name: b, tenant: b, count: 12, cpu: 1, memory: 1Gi}
x-any-order: true
x-want:
  a: {running: 5, pending: 7}
  b: {running: 7, pending: 5}
