# What could not finish before a reboot starts after it, and what never ends is interrupted.
nodes: [{name: n, cpu: 2, memory: 2Gi, reboot_at: 1h}]
work:
  - {name: long, duration: 2h}
  - {name: exact, duration: 1h}
  - {name: web, service: true}
x-elapsed: 3h
x-want:
  long: {finished: 1, lost: 0}
  exact: {finished: 1, lost: 0}
  web: {running: 1, lost: 1, reason: the reboot of n}
