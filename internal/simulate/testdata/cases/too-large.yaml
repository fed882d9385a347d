# Nobody is evicted for what would not fit afterwards.
nodes:
  - {name: n1, cpu: 4, memory: 4Gi}
  - {name: n2, cpu: 8, memory: 8Gi}
work:
  - {name: lo, cpu: 3, memory: 3Gi, priority: 1, placed: [n1]}
  - {name: mid, cpu: 6, memory: 6Gi, priority: 5, placed: [n2]}
  - {name: new, cpu: 9, memory: 9Gi, priority: 99, at: 1m}
x-want:
  lo: {nodes: [n1], evicted: 0}
  mid: {nodes: [n2], evicted: 0}
  new: {pending: 1, reason: even on an empty cluster}
