rule_files: [../pgxact.rules.yml]
evaluation_interval: 15s
tests:
  - name: is quiet, fires with the finding, and resolves
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x8
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 0x8
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="node_down",severity="warning"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="node_down"}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_node_state{instance="a:10187",pg_cluster="orders",pg_node="db1",state="auth_failed"}
        values: 1x5 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactNodeDown
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactNodeDown
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: node_down, severity: warning}
            exp_annotations:
              summary: Cannot poll orders/db1
              description: >-
                The node gives no sample, so new incidents on it go unseen. State: auth_failed. Seen for 2m 10s.
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactNodeDown
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=node_down&subject=
                dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders&var-node=db1
      - eval_time: 6m30s
        alertname: PgxactNodeDown
        exp_alerts: []

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 0 0 stale _ 0x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="node_down",severity="warning"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="node_down",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="node_down"}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactNodeDown
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: node_down, severity: warning}
            exp_annotations:
              summary: Cannot poll orders/db1
              description: >-
                The node gives no sample, so new incidents on it go unseen. Held until an exporter can judge it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactNodeDown
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactNodeDown"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="warning"}'
            value: 33

  - name: keeps its namespace, since no critical form can mute it, and links to the exporter that reports it
    interval: 1m
    input_series:
      - series: pgxact_up{instance="a:10187",namespace="db",pg_cluster="R&D eu",pg_node="[::1]:5432"}
        values: 1
      - series: pgxact_up{instance="b:10187",namespace="db",pg_cluster="R&D eu",pg_node="[::1]:5432"}
        values: 0
      - series: pgxact_finding{instance="b:10187",namespace="db",pg_cluster="R&D eu",pg_node="[::1]:5432",kind="node_down",severity="warning"}
        values: 1
      - series: pgxact_finding_duration_seconds{instance="b:10187",pg_cluster="R&D eu",pg_node="[::1]:5432",kind="node_down"}
        values: 120
    alert_rule_test:
      - eval_time: 0m
        alertname: PgxactNodeDown
        exp_alerts:
          - exp_labels: {namespace: db, pg_cluster: R&D eu, pg_node: "[::1]:5432", kind: node_down, severity: warning}
            exp_annotations:
              summary: Cannot poll R&D eu/[::1]:5432
              description: The node gives no sample, so new incidents on it go unseen. Seen for 2m 0s.
              runbook_url: http://a:10187/runbooks/PgxactNodeDown
              incident_url: http://b:10187/incidents/latest?cluster=R%26D+eu&node=%5B%3A%3A1%5D%3A5432&kind=node_down&subject=
              dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=R%26D+eu&var-node=%5B%3A%3A1%5D%3A5432
