name: lab
x-vm: &vm {kind: vm, image: debian}
services:
  container: {image: nginx, disks: {data: 1Gi}, accelerated: true, health: {console: login}}
  no-image: {kind: vm}
  hardware: {<<: *vm, cpu: 241, gpu: 1, devices: [example.com/fpga], firmware: efi, disk: 17Ti}
  disks: {<<: *vm, disks: {root: 1Gi, Data: 1Gi, a-name-that-is-too-long: 1Gi, tiny: 20}}
  many-disks: {<<: *vm, disks: {a: 1Gi, b: 1Gi, c: 1Gi, d: 1Gi, e: 1Gi, f: 1Gi, g: 1Gi, h: 1Gi, i: 1Gi, j: 1Gi, k: 1Gi, l: 1Gi, m: 1Gi}}
  no-header: {<<: *vm, user_data: "packages: [git]"}
  late-header: {<<: *vm, user_data: "# For the database.\n#cloud-config\n"}
  missing: {<<: *vm, user_data: {path: absent}, ssh_keys: [{path: absent}]}
  keys:
    <<: *vm
    ssh_keys:
      - "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g a\nssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g b"
      - ~/.ssh/id_ed25519.pub
      - "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n-----END OPENSSH PRIVATE KEY-----"
      - {text: "# none yet"}
  patterns:
    <<: *vm
    console: {login: x, open: "(", empty: "a*", large: "a{1000}b{1000}c", ready: up}
    health: {console: redy}
  many-patterns: {<<: *vm, console: {a: x, b: x, c: x, d: x, e: x, f: x, g: x, h: x, i: x, j: x, k: x, l: x, m: x, n: x, o: x, p: x, q: x}}
  no-agent: {<<: *vm, agent: false, command: [run], health: {exec: [check]}}
  everywhere: {<<: *vm, count: per-node, clone: false}
  no-url: {<<: *vm, checksum: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08}
  short-sum: {kind: vm, image: "https://images.example/a.img", checksum: "md5:9f86d081"}
  two-sums: {kind: vm, image: "https://images.example/a.img#sha256=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08", checksum: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08}
  misspelt: {kind: VM, image: debian, firmware: uefi}
jobs:
  kept: {<<: *vm, disposable: false}
