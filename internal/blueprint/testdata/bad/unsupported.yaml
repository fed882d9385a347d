name: shop
services:
  web:
    image: nginx:1.27
    env: {DB_HOST: db, DB_PASSWORD: {secret: db-password}}
    files:
      /etc/key: {secret: key}
    after: [migrate]
    spread: {node: 1, rack: 2}
  db:
    kind: vm
    image: debian-12
    volumes: {/var/lib/postgresql: pgdata}
  exporter:
    kind: process
    command: [/usr/bin/prometheus-node-exporter]
    count: per-node
jobs:
  migrate: {image: shop:7, command: [shop, migrate], after: [db]}
pools:
  ci: {image: builder, ready: 4}
volumes:
  pgdata: {size: 20Gi}
allow:
  - {from: [web, migrate], to: db, ports: [5432]}
  - {from: [ci, nobody], to: outside, ports: [443]}
assert:
  - {never: {from: outside, to: db, direct: true}}
