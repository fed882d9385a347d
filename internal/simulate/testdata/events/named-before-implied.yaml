# The memory that comes with a's cores gives way to what b has named.
nodes: [{name: n, cpu: 8, memory: 32Gi}]
tenants: [{name: a, reserve: {cpu: 6}}, {name: b, reserve: {cpu: 2, memory: 24Gi}}]
work:
  - {name: a, tenant: a, count: 6, cpu: 1, memory: 4Gi, service: true}
  - {name: b, tenant: b, count: 2, cpu: 1, memory: 12Gi, service: true, at: 1m}
x-want: {a: {running: 2}, b: {running: 2}}
