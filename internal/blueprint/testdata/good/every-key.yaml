name: shop
tenant: eng/web
services:
  web:
    image: nginx:1.27
    count: 3
    cpu: 500m
    memory: 512m
    entrypoint: []
    command: [nginx, -g, "daemon off;"]
    env: {DB_HOST: db}
    files:
      /etc/shop.conf: {path: ./shop.conf}
      /bin/hello: {text: "#!/bin/sh\necho hello\n", mode: 755}
      /blob: {base64: /wA=}
      /empty: {text: ""}
    user: 1000:1000
    workdir: /srv
    publish: [8080:80, 127.0.0.1:53:5353/udp, {port: 443, from: 10.0.0.0/8}]
    health: {http: /healthz, interval: 90s, timeout: 1s, retries: 5, start_period: 2m, restart: yes}
    after: db
    restart: no
    stop_signal: quit
    stop_grace: 0s
    log_size: 1MB
    networks: [back, default]
    floating: public
    exclusive: true
    reschedule_after: 2m
    ticket: HTTP/shop.example.com@EXAMPLE.COM
    identity: {audience: vault, lifetime: 1h}
  db: {kind: process, command: /usr/bin/redis-server, count: 0, health: {tcp: 6379}, after: []}
networks:
  back: {range: 10.5.0.0/24}
  public: {range: 192.0.2.64/28, floating: true}
allow:
  - {from: [web], to: [api.example.com, "*.example.org", "ops/eu:bank/api"], ports: 443}
  - {from: web, to: [db, other/db, 192.0.2.7, outside], ports: [6379/TCP, 53/udp, 8000-8100]}
