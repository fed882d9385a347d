# Two teams share two racks, and one rack fails.
#   hostler simulate -f examples/scenario.yaml
#   hostler simulate -f examples/scenario.yaml --until 90m
nodes:
  - {name: a, count: 2, cpu: 16, memory: 64Gi, labels: {rack: r1}}
  - {name: b, count: 2, cpu: 16, memory: 64Gi, labels: {rack: r2}}
  - {name: g, cpu: 32, memory: 128Gi, gpu: 4, gpu_model: A100, labels: {rack: r2}}
tenants:
  - {name: shop, reserve: {cpu: 24, memory: 48Gi}}
  - {name: research, weight: 2}
work:
  - {name: sweep, tenant: research, count: 20, cpu: 4, memory: 8Gi}
  - {name: notebook, tenant: research, count: 6, cpu: 1, memory: 4Gi, gpu: 0.25, priority: 10}
  - {name: train, tenant: research, count: 2, gang: true, cpu: 4, memory: 16Gi, gpu: 1, priority: 5, duration: 45m}
  - {name: web, tenant: shop, service: true, count: 6, cpu: 4, memory: 8Gi, spread: {node: 2}, at: 1h}
fail:
  - {rack: r1, at: 2h}
