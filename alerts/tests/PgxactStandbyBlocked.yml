rule_files: [../pgxact.rules.yml]
evaluation_interval: 15s
tests:
  - name: is quiet, fires with the finding, and resolves
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x8
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db2"}
        values: 0x8
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked",severity="critical"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked"}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked",user="app",database="shop",application="import"}
        values: _ _ 1 1 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactStandbyBlocked
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactStandbyBlocked
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db2, kind: standby_blocked, severity: critical}
            exp_annotations:
              summary: Standby orders/db2 is blocked by a subtransaction overflow
              description: >-
                The standby refuses connections until it gets a snapshot from the primary. While it streams from there,
                restarting it cures nothing. Seen for 2m 10s. Culprit: application "import", user "app", database
                "shop".
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactStandbyBlocked
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db2&kind=standby_blocked&subject=
                dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders
      - eval_time: 6m30s
        alertname: PgxactStandbyBlocked
        exp_alerts: []

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db2"}
        values: 0 0 stale _ 0x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked",severity="critical"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked"}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactStandbyBlocked
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db2, kind: standby_blocked, severity: critical}
            exp_annotations:
              summary: Standby orders/db2 is blocked by a subtransaction overflow
              description: >-
                The standby refuses connections until it gets a snapshot from the primary. While it streams from there,
                restarting it cures nothing. Held until an exporter can judge it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactStandbyBlocked
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactStandbyBlocked"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="critical"}'
            value: 33

  - name: resolves when a discovered standby expires
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db2"}
        values: 0 0 stale
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked",severity="critical"}
        values: 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db2",kind="standby_blocked"}
        values: 60 120 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactStandbyBlocked
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db2, kind: standby_blocked, severity: critical}
            exp_annotations:
              summary: Standby orders/db2 is blocked by a subtransaction overflow
              description: >-
                The standby refuses connections until it gets a snapshot from the primary. While it streams from there,
                restarting it cures nothing. Seen for 2m 0s.
              <<: *links
      - eval_time: 2m30s
        alertname: PgxactStandbyBlocked
        exp_alerts: []
