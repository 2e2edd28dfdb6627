# Alert rules for far. They need no particular scrape job's name.
groups:
  - name: far
    rules:
      - alert: FarDaemonDown
        expr: (up == 0 and on (job, instance) last_over_time(far_info[1d])) or far_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "fard on {{ $labels.instance }} does not answer"
          description: Programs with far pages wait for it; if it has ended, for FAR_WAIT at most.
          runbook_url: file:///usr/share/doc/far/alerts.md#fardaemondown

      - alert: FarMemnodeDown
        expr: >
          (up == 0 and on (job, instance) last_over_time(far_memnode_info[1d]))
          or far_memnode_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The memory node {{ $labels.instance }} does not answer"
          description: Pages with no other replica are at risk.
          runbook_url: file:///usr/share/doc/far/alerts.md#farmemnodedown

      - alert: FarPagesLost
        expr: increase(far_lost_pages_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Programs on {{ $labels.instance }} have lost pages"
          description: They got SIGBUS. fard's log names them.
          runbook_url: file:///usr/share/doc/far/alerts.md#farpageslost

      - alert: FarPagesUnreachable
        expr: far_pages_unreachable > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has pages with no reachable copy"
          description: Bring the node back before fard's --outage-limit ends.
          runbook_url: file:///usr/share/doc/far/alerts.md#farpagesunreachable

      - alert: FarPagesShortOfReplicas
        expr: far_pages_short_of_replicas > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot rebuild its replicas"
          description: Add a node, or make room on the others.
          runbook_url: file:///usr/share/doc/far/alerts.md#farpagesshortofreplicas

      - alert: FarNodeUnreachable
        expr: far_node_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the node {{ $labels.node }}"
          description: Run far doctor on that host.
          runbook_url: file:///usr/share/doc/far/alerts.md#farnodeunreachable

      - alert: FarBadPages
        expr: increase(far_node_bad_pages_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The node {{ $labels.node }} returned damaged pages"
          description: Drain it, and check its memory.
          runbook_url: file:///usr/share/doc/far/alerts.md#farbadpages

      - alert: FarCapacityLow
        expr: >
          sum by (job) (far_memnode_leased_bytes)
          / sum by (job) (far_memnode_capacity_bytes unless far_memnode_draining == 1) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The memory nodes are over 90% leased
          description: Once they are full, pages stay local, beyond their budgets. Add a node.
          runbook_url: file:///usr/share/doc/far/alerts.md#farcapacitylow

      - alert: FarJobOverBudget
        expr: far_job_local_bytes > 1.25 * far_job_budget_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The job {{ $labels.name }}{{ with $labels.pod }} of the pod {{ $labels.namespace }}/{{ . }}{{ end }}
            on {{ $labels.instance }} is over its budget
          description: Unless it was recalled or locks memory, fewer nodes than replicas have room.
          runbook_url: file:///usr/share/doc/far/alerts.md#farjoboverbudget

      - alert: FarMissesSlow
        expr: histogram_quantile(0.99, rate(far_miss_seconds_bucket[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the misses on {{ $labels.instance }} take more than 10 ms"
          description: Look for an overloaded node, network or host.
          runbook_url: file:///usr/share/doc/far/alerts.md#farmissesslow

      - alert: FarJobThrashing
        expr: >
          sum without (section) (rate(far_section_stall_seconds_total[5m]))
          / (far_job_processes > 0) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            The job {{ $labels.name }}{{ with $labels.pod }} of the pod {{ $labels.namespace }}/{{ . }}{{ end }}
            on {{ $labels.instance }} mostly waits for pages
          description: Give it more local memory.
          runbook_url: file:///usr/share/doc/far/alerts.md#farjobthrashing
