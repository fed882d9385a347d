name: shop
services:
  web:
    image: Nginx:latest
    count: -1
    cpu: 0
    memory: 256
    log_size: 1Ki
    restart: on-fail
    stop_signal: SIGSTAHP
    user: "a:b:c"
    workdir: srv
    env: {A=b: c, NUL: "\0"}
    publish: ["70000:80", "53/sctp", "300.0.0.1:81:80", {port: 0}, {port: 82, to: 99999, from: [10.0.0.1/8]}]
    health: {http: healthz, tcp: 80, interval: 1ms, retries: -1}
  tool: {kind: proces, command: [ls], memory: 1Mi}
  host: {kind: process, image: nginx}
  idle: {kind: process}
  bare:
