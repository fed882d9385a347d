# Idle warm instances give way to anything, whatever their tenant's rank.
nodes: [{name: n, cpu: 4, memory: 4Gi}]
tenants: [{name: ci, rank: 50}, other]
work:
  - {name: pool, tenant: ci, warm: true, count: 4, cpu: 1, memory: 1Gi}
  - {name: big, tenant: other, cpu: 4, memory: 4Gi}
x-any-order: true
x-want:
  pool: {running: 0, pending: 4}
  big: {running: 1}
