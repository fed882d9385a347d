# Work with a stated duration lands, and stays, only where it can finish.
nodes:
  - {name: n1, cpu: 1, memory: 1Gi, reboot_at: 10h}
  - {name: n2, cpu: 1, memory: 1Gi, reboot_at: 3h}
work:
  - {name: lease, cpu: 1, memory: 1Gi, duration: 6h, renew: {at: 5h, for: 6h}}
until: 5h
x-any-order: true
x-want:
  lease: {nodes: [n1], lost: 0, reason: "refused: n1 reboots at hour 10"}
