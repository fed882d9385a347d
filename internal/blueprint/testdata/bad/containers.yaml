name: app
services:
  names:
    image: app
    hostname: two words
    hosts: {db: 300.1.1.1, "a b": 192.0.2.1}
    dns: ["192.0.2.53:53", "2001:db8::1", 0.0.0.0]
    dns_search: [a..b]
    aliases: [localhost, 192.0.2.1, "a/b"]
  kernel:
    image: app
    tmpfs: {tmp: {}, /proc/x: {}, /run: {size: 10, mode: 999}, /dev/shm: {}}
    shm_size: 1Gi
    capabilities: {add: [SYS_TIME, net_admn], drop: [everything]}
    groups: [-1, "a,b"]
    sysctls: {vm.max_map_count: 1, ../x: 1, net.core.somaxconn: ""}
    ulimits: {nofiles: 1, core: -2, nproc: {soft: 2, hard: 1}, stack: {soft: 1}}
    host_devices: {fuse: /dev/fuse, /dev/x: sdb}
  vm: {kind: vm, image: app, read_only: true, host_network: true, dns: [127.0.0.1]}
  process: {kind: process, command: [app], init: true, tmpfs: {/tmp: {}}}
  host:
    image: app
    host_network: true
    networks: [back]
    aliases: [other]
    publish: ["8080:80"]
    sysctls: {net.core.somaxconn: 1024}
pools:
  ci: {image: app, host_network: true}
allow:
  - {from: names, to: host, ports: [80]}
