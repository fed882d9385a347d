name: train
services:
  a: {image: a, gpu: 1.5, disk: 10, spread: {rack: 0, "a b": 1}, priority: 9999999}
  b: {image: a, gpu_model: A100, near: nobody, on: {disk: }, partition: Big}
  c: {image: a, gpu: -1, devices: [/dev/fuse, nvidia.com/gpu], near: a, apart: a}
  twice: {image: a}
jobs:
  twice: {image: a}
  d: {image: a, count: 4, gang: true, parallelism: 2, restart: always, retries: -1}
  e: {image: a, count: per-node, publish: [80], backoffLimit: 3}
