# The victim is the one whose room will do, and not the one of the lowest priority.
nodes:
  - {name: n1, cpu: 4, memory: 4Gi}
  - {name: n2, cpu: 8, memory: 8Gi}
work:
  - {name: lo, cpu: 3, memory: 3Gi, priority: 1, placed: [n1]}
  - {name: mid, cpu: 6, memory: 6Gi, priority: 5, placed: [n2]}
  - {name: new, cpu: 7, memory: 7Gi, priority: 50, at: 1m}
x-want:
  lo: {nodes: [n1], evicted: 0}
  mid: {pending: 1, evicted: 1, reason: evicted for new-0}
  new: {nodes: [n2]}
