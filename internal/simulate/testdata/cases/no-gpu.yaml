# What cannot be placed blocks nothing else, even of the same size.
nodes: [{name: n, cpu: 1, memory: 1Gi}]
work:
  - {name: train, cpu: 1, memory: 1Gi, gpu: 1}
  - {name: plain, cpu: 1, memory: 1Gi}
x-any-order: true
x-want:
  train: {pending: 1, reason: has no GPU}
  plain: {running: 1}
