name: train
services:
  exporter: {kind: process, command: [exporter], count: per-node, on: {dedicated: "*"}, publish: [{port: 9100, host: true}]}
  db: {image: postgres, count: 3, priority: 50, disk: 20Gi, on: {disk: [ssd, nvme]}, spread: {node: 1, rack: 2}, partition: default}
  cache: {image: redis, near: db, apart: [{workload: other/cache, by: rack, preferred: true}], preemptible: true, after: load}
jobs:
  load: {image: loader, count: 100, parallelism: 10, retries: 2, timeout: 1h, keep: 0, after: [db]}
  fit: {image: trainer, count: 4, gang: true, gpu: 2, gpu_model: [A100, H100], devices: example.com/rdma, partition: gpu}
