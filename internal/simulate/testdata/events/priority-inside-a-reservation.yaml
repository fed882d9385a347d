# A reservation covers its tenant's highest priority first.
nodes: [{name: n, cpu: 8, memory: 16Gi}]
tenants: [{name: a, reserve: {cpu: 4}}, {name: b, reserve: {cpu: 4}}]
work:
  - {name: filler, tenant: b, count: 7, cpu: 1, service: true}
  - {name: lo, tenant: a, cpu: 1}
  - {name: hi, tenant: a, cpu: 4, priority: 99, service: true, at: 1m}
x-want: {filler: {running: 4}, lo: {pending: 1}, hi: {running: 1}}
