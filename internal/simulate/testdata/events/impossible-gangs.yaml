# A gang's own near and apart can make it impossible.
nodes: [{name: a, count: 2, cpu: 1, memory: 1Gi, labels: {rack: r1}}, {name: b, cpu: 2, memory: 1Gi, labels: {rack: r2}}]
work:
  - {name: close, count: 3, cpu: 1, gang: true, near: {workload: close, by: rack}}
  - {name: far, count: 4, cpu: 1, gang: true, apart: far}
x-want:
  close: {pending: 3, reason: could hold only 2}
  far: {pending: 4, reason: could hold only 3}
