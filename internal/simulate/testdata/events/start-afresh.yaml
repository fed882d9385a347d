# The evicted job begins again at 1h30m, so the end of its first try must not count.
nodes: [{name: n, cpu: 1, memory: 1Gi}]
work:
  - {name: slow, cpu: 1, duration: 2h}
  - {name: urgent, cpu: 1, priority: 9, at: 1h, duration: 30m}
x-elapsed: 3h30m
x-want:
  slow: {finished: 1, evicted: 1}
  urgent: {finished: 1}
