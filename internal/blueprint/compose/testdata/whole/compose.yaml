name: My_Shop
x-base: &base {image: base, restart: unless-stopped}
services:
  web_app:
    build: {context: app, target: release, args: [VERSION=7, UNSET], secrets: [{source: db_password, target: token}]}
    platform: linux/arm64
    entrypoint: /bin/run --fast
    command: serve "two words" $$HOME
    environment: {MODE: live, PORT: 80}
    env_file: [web.env, {path: absent.env, required: false}]
    ports: ["8080:80", "127.0.0.1:53:53/udp", "7000-7001:9000-9001", {target: 443, published: 8443, mode: host}]
    expose: ["81"]
    volumes: ["./conf:/etc/site:ro", "/srv/media:/media:ro", /cache, {type: tmpfs, target: /scratch, tmpfs: {size: 1m, mode: 0700}}]
    depends_on:
      migrate: {condition: service_completed_successfully}
      db: {condition: service_healthy}
    links: ["db:database"]
    networks: {front: {aliases: [www.shop.test]}, back: }
    secrets: [db_password, {source: shared, target: /etc/key, mode: 0400}]
    configs: [{source: motd, target: /etc/motd}]
    logging: {driver: json-file, options: {max-size: 1m, max-file: "3"}}
    deploy:
      replicas: 3
      resources: {limits: {memory: 256M}, reservations: {cpus: "0.3", devices: [{capabilities: [gpu], count: 2}]}}
      placement: {constraints: [node.labels.disk == ssd], max_replicas_per_node: 2}
      restart_policy: {condition: on-failure}
  proxy:
    <<: *base
    container_name: edge
    hostname: gate
    networks: [front]
    depends_on: [cache]
    extra_hosts: ["legacy=192.0.2.7", "host.docker.internal:host-gateway"]
    dns: 192.0.2.53
    dns_search: example.com
    user: "33:33"
    group_add: [video]
    working_dir: /srv
    cap_add: [CAP_NET_ADMIN]
    cap_drop: [ALL]
    sysctls: [net.core.somaxconn=1024]
    ulimits: {nproc: 100, nofile: {soft: 1024, hard: 4096}}
    shm_size: 128m
    tmpfs: ["/run:size=8m,exec,mode=0750"]
    devices: [/dev/fuse, "/dev/sdb:/dev/xvda:r"]
    init: true
    read_only: true
    privileged: true
    stop_signal: SIGQUIT
    stop_grace_period: 1m30s
    deploy: {update_config: {parallelism: 2, order: start-first, monitor: 5s, failure_action: pause}}
  cache:
    <<: *base
    networks: [front]
    healthcheck: {test: redis-cli ping, interval: 1s}
  db:
    <<: *base
    networks: [back]
    volumes: ["pg_data:/var/lib/postgresql", {type: volume, source: pg_data, target: /wal, volume: {subpath: wal, nocopy: true}}]
    healthcheck: {test: [CMD, pg_isready], interval: 2s, timeout: 1s, retries: 5, start_period: 10s}
  migrate: {image: base, restart: "on-failure:2", networks: [back], volumes_from: ["db:ro"]}
  exporter: {<<: *base, network_mode: host, deploy: {mode: global}}
  sealed: {image: base, network_mode: none, entrypoint: []}
  debug: {image: base, profiles: [debug], privileged: true}
jobs:
  backup: {image: base, networks: [back], triggers: {schedule: [{cron: "0 3 * * *", timezone: Europe/Berlin}]}}
networks:
  front:
  back: {internal: true}
volumes:
  pg_data:
secrets:
  db_password: {file: password.txt}
  shared: {external: true, name: site-key}
configs:
  motd: {content: "Welcome to ${COMPOSE_PROJECT_NAME}"}
