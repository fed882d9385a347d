name: lab
images:
  base:
    from: https://images.example/debian-12.qcow2
    checksum: SHA256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    script: |
      #!/bin/bash
      apt-get install -y git
    schedule: 0 3 * * *
    timezone: Europe/Oslo
    keep: 3
    memory: 1Gi
    disk: 10Gi
services:
  db:
    kind: vm
    image: https://images.example/debian-12.qcow2
    checksum: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    disk: 20Gi
    disks: {data: 100Gi}
    firmware: UEFI
    accelerated: true
    user_data: |
      #cloud-config
      packages: [postgresql]
    ssh_keys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ada@laptop
    console: {up: database system is ready}
    health: {console: up}
  appliance: {kind: vm, image: router, agent: false, firmware: bios, disposable: true, count: per-node}
jobs:
  test: {kind: vm, image: base, command: [make, test]}
pools:
  ci: {kind: vm, image: base, clone: false}
allow:
  - {from: build-base, to: outside, ports: [443]}
