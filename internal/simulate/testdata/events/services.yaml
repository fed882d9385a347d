# A service spreads and keeps what it has; a job packs. Equals go in the order of the file.
nodes: [{name: n, count: 2, cpu: 4, memory: 4Gi}]
tenants: [a, b]
work:
  - {name: web, tenant: a, service: true, count: 6, cpu: 1}
  - {name: z, tenant: b, count: 2, cpu: 1, at: 1m}
  - {name: y, tenant: b, count: 2, cpu: 1, at: 1m}
x-want:
  web: {running: 6, evicted: 0, nodes: [n-0, n-1]}
  z: {running: 2, nodes: [n-0, n-1]}
  y: {running: 0}
