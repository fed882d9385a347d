name: shop
version: "3"
services:
  web:
    image: nginx
    replicas: 3
    memroy: 1Gi
    Env: {A: b}
    depends_on: [db]
    oom_kill_disable: true
    health: {tcp: 80, intervall: 1s}
    x-note: keys that start with x- are the user's own
  db: {image: redis, count:2}
