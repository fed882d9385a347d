name: shop
services:
  web:
    image: [nginx]
    count: three
    cpu: lots
    memory: 1 gigabyte
    command: nginx -g "daemon off;"
    entrypoint: [sh, -c, echo a: b]
    env: [A=b]
    files: {/etc/a: ./a}
    publish: [http, 8080: 80, [80]]
    health: {tcp: 80, interval: 5, restart: maybe}
    after: {db: healthy}
    stop_grace: -1s
    user: {{ user }}
  db: redis
allow:
  - web to db
