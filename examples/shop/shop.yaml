# nginx and Redis, and a third service that may reach neither.
#
#   hostler apply -f shop.yaml
#   curl http://127.0.0.1:8080
name: shop

services:
  web:
    image: nginx:1.27
    count: 2
    memory: 64Mi
    files:
      /etc/nginx/nginx.conf: {path: ./nginx.conf}
    publish: ["8080:80"]
    health: {http: /healthz, port: 80}
    after: [cache]

  cache:
    image: redis:7
    memory: 128Mi
    # The rules below are what protects it.
    command: [redis-server, --protected-mode, "no"]
    health: {exec: [redis-cli, ping]}

  reports:
    image: redis:7
    command: [sleep, infinity]
    stop_signal: SIGKILL

allow: # all else is dropped, outbound too
  - {from: web, to: cache, ports: [6379]}
