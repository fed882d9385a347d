# The cluster's series come from whichever server leads, so the rules drop the label instance, which names that.
groups:
  - name: servers
    rules:
      - alert: HostlerServerUnreachable
        expr: up{job="hostler"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The server {{ $labels.instance }} cannot be scraped. It is down, or the token has expired."}
      - alert: HostlerHasNoLeader
        expr: (max(hostler_server_leader) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No server leads. Workloads keep running, and nothing can be changed or repaired."}
      - alert: HostlerLeaderKeepsChanging
        expr: sum(increase(hostler_server_terms_total[15m])) > 3
        labels: {severity: warning}
        annotations: {summary: "There have been more than three elections in 15 minutes. Check the servers' disks and links."}
      - alert: HostlerCommitsAreSlow
        expr: histogram_quantile(0.99, rate(hostler_server_commit_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Commits on {{ $labels.instance }} take {{ $value | humanizeDuration }}. Check etcd's disks."}
      - alert: HostlerEtcdIsNearlyFull
        expr: hostler_server_etcd_size_bytes / hostler_server_etcd_quota_bytes > 0.8
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "etcd on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its quota."}
      - alert: HostlerRequestsFail
        expr: sum(rate(hostler_server_requests_total{code=~"5.."}[5m])) / sum(rate(hostler_server_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of the API's requests fail."}

  - name: nodes
    rules:
      - alert: HostlerNodeIsDown
        expr: max by (node) (hostler_node_state{state="down"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} is silent. Check that `hostler up` runs there."}
      - alert: HostlerNodeHasProblems
        expr: max by (node) (hostler_node_problems) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has a problem, which `hostler node ls` names."}
      - alert: HostlerNodeDiskIsNearlyFull
        expr: max by (node) (hostler_node_disk_free_bytes / hostler_node_disk_capacity_bytes) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has {{ $value | humanizePercentage }} of its disk free."}
      - alert: HostlerNodeMemoryIsNearlyFull
        expr: max by (node) (hostler_node_memory_used_bytes / hostler_node_memory_installed_bytes) > 0.95
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} is short of memory. See `hostler top --node {{ $labels.node }} --sort memory`."}

  - name: workloads
    rules:
      - alert: HostlerWorkloadIsPending
        expr: max by (tenant, blueprint, workload) (hostler_workload_instances{state="pending"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Instances wait. See `hostler why {{ $labels.tenant }}:{{ $labels.blueprint }}/{{ $labels.workload }}`."}
      - alert: HostlerInstanceIsNotReady
        expr: >-
          max by (tenant, blueprint, workload, index) (hostler_instance_ready) == 0
          and on (tenant, blueprint, workload, index) hostler_instance_info{state=~"starting|running|failed"}
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.tenant }}:{{ $labels.blueprint }}/{{ $labels.workload }}-{{ $labels.index }} is not ready."}
      - alert: HostlerInstanceKeepsRestarting
        expr: sum by (tenant, blueprint, workload, index) (increase(hostler_instance_restarts_total[15m])) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.tenant }}:{{ $labels.blueprint }}/{{ $labels.workload }}-{{ $labels.index }} keeps restarting."}
      - alert: HostlerInstanceIsNearItsMemoryLimit
        expr: max by (tenant, blueprint, workload, index) (hostler_instance_memory_used_bytes / hostler_instance_memory_limit_bytes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.tenant }}:{{ $labels.blueprint }}/{{ $labels.workload }}-{{ $labels.index }} is at {{ $value | humanizePercentage }} of its memory."}

  - name: pools
    rules:
      - alert: HostlerPoolKeepsLeasesWaiting
        expr: max by (tenant, pool) (hostler_pool_waiting_leases) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Leases have been waiting for {{ $labels.tenant }}:{{ $labels.pool }}. See `hostler pool ls`."}
      - alert: HostlerPoolIsTooSmall
        expr: >-
          sum by (tenant, pool) (increase(hostler_pool_leases_total{result="hit"}[1h]))
          / (sum by (tenant, pool) (increase(hostler_pool_leases_total[1h])) >= 20) < 0.5
        for: 30m
        labels: {severity: info}
        annotations: {summary: "Only {{ $value | humanizePercentage }} of the leases of {{ $labels.tenant }}:{{ $labels.pool }} are granted at once. Raise its ready."}
