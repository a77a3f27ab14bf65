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
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="long_transaction",subject="session",severity="warning"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="long_transaction",subject="session"}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_oldest_transaction_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 3610.5+60x5
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="long_transaction",subject="session",user="app",database="shop",application="import"}
        values: _ _ 1 1 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactLongTransaction
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactLongTransaction
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: long_transaction, subject: session, severity: warning}
            exp_annotations:
              summary: Long transaction (session) on orders/db1
              description: >-
                An old transaction pins the xmin horizon, so vacuum cannot remove rows that died since it began.
                Oldest open transaction: 1h 2m 10s. Seen for 2m 10s. Culprit: application "import", user "app",
                database "shop".
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactLongTransaction
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=long_transaction&subject=session
                dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders&var-node=db1
      - eval_time: 6m30s
        alertname: PgxactLongTransaction
        exp_alerts: []

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale _ 1x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="long_transaction",subject="session",severity="warning"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="long_transaction",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="long_transaction",subject="session"}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactLongTransaction
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: long_transaction, subject: session, severity: warning}
            exp_annotations:
              summary: Long transaction (session) on orders/db1
              description: >-
                An old transaction pins the xmin horizon, so vacuum cannot remove rows that died since it began. Held
                until an exporter can judge it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactLongTransaction
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactLongTransaction"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="warning"}'
            value: 33
