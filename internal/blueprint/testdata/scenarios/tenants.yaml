nodes: [{name: n, cpu: 1, memory: 1Gi}]
tenants:
  - {name: eng/ci, reserve: {cpu: 2}}
  - {name: ops, partitions: {lab: {weight: 2}}}
work:
  - {name: x, tenant: eng}
  - {name: y, tenant: opps, partition: lab}
