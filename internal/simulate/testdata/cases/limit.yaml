# What is over a limit blocks nothing else.
nodes: [{name: n, cpu: 20, memory: 20Gi}]
tenants: [{name: t, limit: {cpu: 6, memory: 6Gi}}]
work:
  - {name: x, tenant: t, cpu: 1, memory: 4Gi, priority: 3}
  - {name: y, tenant: t, cpu: 1, memory: 3Gi, priority: 2}
  - {name: z, tenant: t, cpu: 1, memory: 1Gi, priority: 1}
x-any-order: true
x-want:
  x: {running: 1}
  y: {pending: 1, reason: limit of 6Gi memory}
  z: {running: 1}
