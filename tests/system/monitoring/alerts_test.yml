# Each alert fires for the instance that is in trouble, and stays silent for the one that is not.
rule_files: [../../../deploy/helm/far/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: daemons that are silent or stuck
    interval: 1m
    input_series:
      - {series: 'up{job="far",instance="dead"}', values: 1 0x20}
      - {series: 'far_info{job="far",instance="dead"}', values: 1 stale}
      - {series: 'far_healthy{job="far",instance="stuck"}', values: 1 0x20}
      - {series: 'up{job="far",instance="well"}', values: 1x20}
      - {series: 'far_info{job="far",instance="well"}', values: 1x20}
      - {series: 'far_healthy{job="far",instance="well"}', values: 1x20}
      - {series: 'up{job="far",instance="dead-node"}', values: 1 0x20}
      - {series: 'far_memnode_info{job="far",instance="dead-node"}', values: 1 stale}
      - {series: 'far_memnode_healthy{job="far",instance="stuck-node"}', values: 1 0x20}
      - {series: 'far_memnode_healthy{job="far",instance="well-node"}', values: 1x20}
      - {series: 'up{job="other",instance="unrelated"}', values: 0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 1m, exp_samples: []}
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FarDaemonDown",instance="dead"}', value: 1}
          - {labels: '{alertname="FarDaemonDown",instance="stuck"}', value: 1}
          - {labels: '{alertname="FarMemnodeDown",instance="dead-node"}', value: 1}
          - {labels: '{alertname="FarMemnodeDown",instance="stuck-node"}', value: 1}

  - name: pages that are lost or at risk
    interval: 1m
    input_series:
      - {series: 'far_lost_pages_total{instance="bad"}', values: 0x5 3x20}
      - {series: 'far_lost_pages_total{instance="long-ago"}', values: 3x20}
      - {series: 'far_pages_unreachable{instance="bad"}', values: 0 9x20}
      - {series: 'far_pages_unreachable{instance="well"}', values: 0x20}
      - {series: 'far_pages_short_of_replicas{instance="bad"}', values: 9x20}
      - {series: 'far_pages_short_of_replicas{instance="rebuilding"}', values: 0x8 9x10}
      - {series: 'far_node_up{instance="bad",node="n"}', values: 0x20}
      - {series: 'far_node_up{instance="blip",node="n"}', values: 1x13 0x5}
      - {series: 'far_node_bad_pages_total{instance="bad",node="n"}', values: 0x5 1x20}
      - {series: 'far_node_bad_pages_total{instance="well",node="n"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FarPagesLost",instance="bad"}', value: 1}
          - {labels: '{alertname="FarPagesUnreachable",instance="bad"}', value: 1}
          - {labels: '{alertname="FarPagesShortOfReplicas",instance="bad"}', value: 1}
          - {labels: '{alertname="FarNodeUnreachable",instance="bad"}', value: 1}
          - {labels: '{alertname="FarBadPages",instance="bad"}', value: 1}
    alert_rule_test:
      - alertname: FarNodeUnreachable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, node: "n"}
            exp_annotations:
              summary: bad cannot reach the node n
              description: Run far doctor on that host.
              runbook_url: file:///usr/share/doc/far/alerts.md#farnodeunreachable

  - name: a draining node's capacity does not count
    interval: 1m
    input_series:
      - {series: 'far_memnode_capacity_bytes{instance="a"}', values: 100x30}
      - {series: 'far_memnode_capacity_bytes{instance="b"}', values: 100x30}
      - {series: 'far_memnode_leased_bytes{instance="a"}', values: 95x30}
      - {series: 'far_memnode_leased_bytes{instance="b"}', values: 0x30}
      - {series: 'far_memnode_draining{instance="b"}', values: 0x14 1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 28m
        exp_samples: [{labels: '{alertname="FarCapacityLow"}', value: 1}]

  - name: slow misses, and a job that mostly waits
    interval: 1m
    input_series:
      - {series: 'far_miss_seconds_bucket{instance="slow",le="0.01"}', values: 0+90x30}
      - {series: 'far_miss_seconds_bucket{instance="slow",le="0.1"}', values: 0+100x30}
      - {series: 'far_miss_seconds_bucket{instance="slow",le="+Inf"}', values: 0+100x30}
      - {series: 'far_miss_seconds_bucket{instance="quick",le="0.01"}', values: 0+999x30}
      - {series: 'far_miss_seconds_bucket{instance="quick",le="+Inf"}', values: 0+1000x30}
      - {series: 'far_section_stall_seconds_total{instance="one",section="a"}', values: 0+20x30}
      - {series: 'far_section_stall_seconds_total{instance="one",section="b"}', values: 0+20x30}
      - {series: 'far_job_processes{instance="one"}', values: 1x30}
      - {series: 'far_section_stall_seconds_total{instance="many",section="a"}', values: 0+40x30}
      - {series: 'far_job_processes{instance="many"}', values: 8x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="FarMissesSlow",instance="slow"}', value: 1}
          - {labels: '{alertname="FarJobThrashing",instance="one"}', value: 1}

  - name: pages that stay local
    interval: 1m
    input_series:
      - {series: 'far_job_local_bytes{instance="stuck",name="db",namespace="shop",pod="db-0"}', values: 200x20}
      - {series: 'far_job_budget_bytes{instance="stuck",name="db",namespace="shop",pod="db-0"}', values: 100x20}
      - {series: 'far_job_local_bytes{instance="shrinking"}', values: 200x20}
      - {series: 'far_job_budget_bytes{instance="shrinking"}', values: 200x12 100x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="FarJobOverBudget",instance="stuck"}', value: 1}]
    alert_rule_test:
      - alertname: FarJobOverBudget
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck, name: db, namespace: shop, pod: db-0}
            exp_annotations:
              summary: The job db of the pod shop/db-0 on stuck is over its budget
              description: Unless it was recalled or locks memory, fewer nodes than replicas have room.
              runbook_url: file:///usr/share/doc/far/alerts.md#farjoboverbudget
