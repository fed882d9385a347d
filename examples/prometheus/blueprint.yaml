# The nodes' own Prometheus (apt-get install prometheus) as a workload. prometheus.yml says how to make token and ca.pem.
name: monitoring
secrets:
  token: {path: ./token}
services:
  prometheus:
    kind: process
    command: [/usr/bin/prometheus, --config.file=/srv/prometheus/prometheus.yml, --storage.tsdb.path=/srv/prometheus/data]
    files:
      /srv/prometheus/prometheus.yml: {path: ./prometheus.yml}
      /srv/prometheus/alerts.yml: {path: ./alerts.yml}
      /srv/prometheus/ca.pem: {path: ./ca.pem}
      /srv/prometheus/token: {secret: token}
    volumes: {/srv/prometheus/data: data}
    health: {http: /-/ready, port: 9090}
volumes:
  data: {size: 1Gi}
allow:
  - {from: prometheus, to: 192.0.2.0/24, ports: [7460]} # the servers
  - {from: prometheus, to: shop/web, ports: [9100]} # each service that it scrapes
