# Each ends with two thirds of the resource that it needs most.
nodes: [{name: n, cpu: 9, memory: 18Gi}]
tenants: [a, b]
work:
  - {name: a, tenant: a, count: 20, cpu: 1, memory: 4Gi}
  - {name: b, tenant: b, count: 20, cpu: 3, memory: 1Gi}
x-any-order: true
x-want:
  a: {running: 3}
  b: {running: 2}
