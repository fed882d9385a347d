# Scrapes a cluster, and those of its services that have the key `metrics`. Beside this file it needs:
#   hostler token create prometheus --role admin --metrics-only --ttl 365d > token
#   jq -r .ca /var/lib/hostler/admin.json > ca.pem
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: hostler
    scheme: https
    authorization: {credentials_file: token}
    tls_config: {ca_file: ca.pem, server_name: hostler}
    static_configs:
      # Every server. Each has its own figures, and the one that leads has the cluster's too.
      - targets: ["192.0.2.1:7460", "192.0.2.2:7460", "192.0.2.3:7460"]

  - job_name: workloads
    http_sd_configs:
      # Any server will do. For a Prometheus that is not a workload of the cluster, write from=outside.
      - url: https://192.0.2.1:7460/v1/discovery?within=*&from=inside
        refresh_interval: 15s
        authorization: {type: Bearer, credentials_file: token} # Prometheus 2.42 has no default for the type here
        tls_config: {ca_file: ca.pem, server_name: hostler}
