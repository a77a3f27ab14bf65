rule_files: [../pgxact.rules.yml]
evaluation_interval: 15s
tests:
  - name: is quiet, fires with the finding, and resolves
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x8
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x8
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="signal_blind",subject="horizon",severity="warning"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="signal_blind",subject="horizon"}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_signal_status{instance="a:10187",pg_cluster="orders",pg_node="db1",signal="horizon",status="denied"}
        values: 1x5 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactSignalBlind
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactSignalBlind
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: signal_blind, subject: horizon, severity: warning}
            exp_annotations:
              summary: Cannot read the horizon signal on orders/db1
              description: >-
                The node answers, but alerts that depend on the horizon signal cannot start. Status: denied. Seen for
                2m 10s.
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactSignalBlind
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=signal_blind&subject=horizon
                dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders&var-node=db1
      - eval_time: 6m30s
        alertname: PgxactSignalBlind
        exp_alerts: []

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale _ 1x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="signal_blind",subject="horizon",severity="warning"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="signal_blind",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="signal_blind",subject="horizon"}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactSignalBlind
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: signal_blind, subject: horizon, severity: warning}
            exp_annotations:
              summary: Cannot read the horizon signal on orders/db1
              description: >-
                The node answers, but alerts that depend on the horizon signal cannot start. Held until an exporter
                can judge it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactSignalBlind
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactSignalBlind"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="warning"}'
            value: 33
