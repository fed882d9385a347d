name: my-shop
services:
  web-app:
    build: {context: app, target: release, args: {VERSION: 7}, secrets: {token: {path: password.txt}}, platform: linux/arm64}
    entrypoint: [/bin/run, --fast]
    command: [serve, two words, $HOME]
    env: {MODE: live, PORT: 80, FROM_FILE: "yes"}
    publish: ["8080:80", "127.0.0.1:53:53/udp", "7000:9000", "7001:9001", {port: 8443, to: 443, host: true}]
    volumes: {/media: {host: /srv/media, read_only: true}, /cache: web-app-cache}
    tmpfs: {/scratch: {size: 1Mi, mode: "0700"}, /etc/site: {size: 64Mi, mode: "0755", exec: true}}
    files:
      /etc/site/site.conf: {path: conf/site.conf}
      /run/secrets/db_password: {secret: db_password, mode: "0444"}
      /etc/key: {secret: site-key, mode: "0400"}
      /etc/motd: {text: Welcome to my_shop, mode: "0444"}
    after: [db, migrate]
    aliases: [web_app, www.shop.test]
    log_size: 3Mi
    count: 3
    memory: 256Mi
    cpu: 0.3
    gpu: 2
    "on": {disk: ssd, arch: arm64}
    spread: {node: 2}
    restart: on-failure
  proxy:
    image: base
    aliases: [edge, gate]
    hostname: gate
    after: [cache]
    hosts: {legacy: 192.0.2.7, host.docker.internal: host-gateway}
    dns: 192.0.2.53
    dns_search: example.com
    user: "33:33"
    groups: [video]
    workdir: /srv
    capabilities: {add: [NET_ADMIN], drop: [ALL]}
    sysctls: {net.core.somaxconn: 1024}
    ulimits: {nproc: 100, nofile: {soft: 1024, hard: 4096}}
    shm_size: 128Mi
    tmpfs: {/run: {size: 8Mi, exec: true, mode: "0750"}}
    host_devices: {/dev/fuse: /dev/fuse, /dev/xvda: "/dev/sdb:r"}
    init: true
    read_only: true
    privileged: true
    stop_signal: SIGQUIT
    stop_grace: 90s
    rollout: {surge: 2, unavailable: 0, min_healthy: 5s, rollback: false}
  cache:
    image: base
    health: {exec: [/bin/sh, -c, redis-cli ping], interval: 1s, timeout: 30s, start_period: 5m}
  db:
    image: base
    aliases: [database]
    volumes: {/var/lib/postgresql: pg_data, /wal: {volume: pg_data, subpath: wal, no_seed: true}}
    health: {exec: [pg_isready], interval: 2s, timeout: 1s, retries: 5, start_period: 25s}
  exporter: {image: base, host_network: true, count: per-node}
  sealed: {image: base, restart: never, entrypoint: []}
jobs:
  migrate:
    image: base
    retries: 2
    after: [db]
    volumes: {/var/lib/postgresql: {volume: pg_data, read_only: true}, /wal: {volume: pg_data, subpath: wal, no_seed: true, read_only: true}}
  backup: {image: base, schedule: "0 3 * * *", timezone: Europe/Berlin, overlap: skip}
volumes:
  pg_data:
  web-app-cache: {per_index: true}
secrets:
  db_password: {path: password.txt}
allow:
  - {from: proxy, to: 169.254.212.0/22, ports: all}
  - {from: &back [db, migrate, web-app, backup], to: *back, ports: all}
  - {from: &front [cache, proxy, web-app], to: *front, ports: all}
  - {from: *front, to: outside, ports: all}
