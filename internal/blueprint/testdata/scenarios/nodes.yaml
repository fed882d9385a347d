nodes:
  - {name: n, count: 2, cpu: 1, memory: 1Gi}
  - {name: n-1, cpu: 1, memory: 1Gi, partition: lab}
  - {name: bare}
  - {name: absurd, count: 1000000000000, cpu: 1e12, memory: 12, gpu: -1, overcommit: {cpu: 1000}}
  - {name: odd, cpu: 1, memory: 1Gi, gpu_model: T4, labels: {arch: arm64}, state: dwon}
  - {name: vast, count: 90000, cpu: 1, memory: 1000Ti}
