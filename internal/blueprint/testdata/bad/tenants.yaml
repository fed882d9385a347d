tenants:
  - {name: eng, reserve: {cpu: 8, memory: 16}, weight: 0}
  - {name: eng/ci, reserve: {cpu: 4}, limit: {cpu: 2}, rank: -1}
  - {name: Ops, limit: {gpus: 2, cpu: -1}, partitions: {default: {weight: 2}}}
  - {name: eng}
partitions: [gpu, "Big one"]
