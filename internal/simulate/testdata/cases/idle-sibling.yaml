# What an idle tenant has reserved goes to its sibling before anybody else.
nodes: [{name: n, cpu: 10, memory: 10Gi}]
tenants:
  - {name: t, reserve: {cpu: 6, memory: 6Gi}}
  - {name: t/a, reserve: {cpu: 2, memory: 2Gi}}
  - {name: t/idle, reserve: {cpu: 4, memory: 4Gi}}
  - {name: b, reserve: {cpu: 4, memory: 4Gi}}
work:
  - {name: b, tenant: b, count: 10, cpu: 1, memory: 1Gi}
  - {name: a, tenant: t/a, count: 10, cpu: 1, memory: 1Gi}
x-any-order: true
x-want:
  a: {running: 6}
  b: {running: 4}
