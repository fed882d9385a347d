node: [{name: n}]
work:
  - {name: x, replicas: 3, duraton: 1h}
  - {name: y, at: 5, gpu: many, renew: 1h}
