# A timeout counts from when an instance started, and a renewal adds to a duration.
nodes: [{name: n, cpu: 8, memory: 8Gi}]
work:
  - {name: old, timeout: 9h, placed: [{node: n, age: 8h}]}
  - {name: quick, timeout: 9h, duration: 1h}
  - {name: lease, duration: 2h, renew: {at: 1h, for: 3h}}
  - {name: late, duration: 1h, renew: {at: 2h, for: 9h}}
x-elapsed: 5h
x-want:
  old: {finished: 1, reason: 1 stopped at the timeout}
  quick: {finished: 1}
  lease: {finished: 1}
  late: {finished: 1, reason: nothing was running}
