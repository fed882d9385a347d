# Every key of a node reaches the scheduler.
partitions: [lab]
tenants: [eng/ci]
nodes:
  - {name: plain, count: 2, cpu: 2, memory: 4Gi}
  - {name: arm, cpu: 1, memory: 4Gi, arch: arm64, overcommit: {cpu: 4}}
  - {name: store, cpu: 2, memory: 4Gi, disk: 100Gi, partition: lab, devices: [{name: f0, kind: example.com/fpga}]}
  - {name: t4, cpu: 8, memory: 8Gi, gpu: 2, gpu_model: T4}
work:
  - {name: build, tenant: eng, count: 5, cpu: 1, on: {arch: arm64}}
  - {name: archive, count: 3, disk: 40Gi, partition: lab}
  - {name: encode, count: 2, devices: [example.com/fpga], partition: lab}
  - {name: held, gpu: 0.5, placed: [{node: t4, devices: [{name: gpu=1, milli: 500}]}]}
  - {name: infer, count: 2, gpu: 1, gpu_model: t4}
  - {name: proxy, service: true, count: 3, host_ports: [80], on: {node: [plain-0, plain-1]}}
  - {name: sidecar, near: infer}
x-want:
  build: {running: 4, nodes: [arm]}
  archive: {running: 2, nodes: [store], reason: lacks disk}
  encode: {running: 1, pending: 1}
  held: {nodes: [t4]}
  infer: {running: 1, pending: 1}
  proxy: {nodes: [plain-0, plain-1], reason: host port}
  sidecar: {nodes: [t4]}
