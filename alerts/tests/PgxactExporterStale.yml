rule_files: [../pgxact.rules.yml]
evaluation_interval: 15s
tests:
  - name: is quiet for a short delay, fires once for a cluster, and resolves
    interval: 1m
    input_series:
      - series: pgxact_poll_overdue_seconds{job="pgxact",instance="a:10187/orders",pg_cluster="orders",pg_node="db1"}
        values: 0 45 0 60 120 180 0
      - series: pgxact_poll_overdue_seconds{job="pgxact",instance="a:10187/orders",pg_cluster="orders",pg_node="db2"}
        values: 0 0 0 40 40 40 0
      - series: pgxact_poll_overdue_seconds{job="pgxact",instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: 5x6
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactExporterStale
        exp_alerts: []
      - eval_time: 4m
        alertname: PgxactExporterStale
        exp_alerts: []
      - eval_time: 5m
        alertname: PgxactExporterStale
        exp_alerts:
          - exp_labels: {job: pgxact, exporter: "a:10187", pg_cluster: orders, severity: warning}
            exp_annotations:
              summary: Exporter a:10187 serves old data for orders
              description: >-
                A poller is 3m 0s behind its schedule, so its node's metrics and findings are out of date. The fault
                is in the exporter or its host, not in the database.
              runbook_url: http://a:10187/runbooks/PgxactExporterStale
              dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders
      - eval_time: 6m
        alertname: PgxactExporterStale
        exp_alerts: []
