# Three at a time for an hour each: at 2h30m two rounds are over.
nodes: [{name: n, cpu: 8, memory: 8Gi}]
work:
  - {name: job, count: 10, parallelism: 3, cpu: 1, memory: 2Gi, duration: 1h, image: ignored, command: ignored too}
  - {name: later, at: 3h}
until: 2h30m
x-allocated: {cpu: 0.375, memory: 0.75}
x-want:
  job: {finished: 6, running: 3, pending: 1, reason: its parallelism is 3}
  later: {running: 0, pending: 0, reason: it arrives at 3h}
