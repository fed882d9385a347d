# A tenant's own small jobs, though inside its reservation, do not starve its large one.
nodes: [{name: n, cpu: 4, memory: 16Gi}]
tenants: [{name: e, reserve: {cpu: 4}}]
work:
  - {name: first, tenant: e, cpu: 1, duration: 5m}
  - {name: big, tenant: e, cpu: 4, at: 1s, duration: 1m}
  - {name: small, tenant: e, count: 1000, cpu: 1, duration: 7m, at: 2s}
until: 20m
x-want: {first: {finished: 1}, big: {finished: 1}, small: {running: 4}}
