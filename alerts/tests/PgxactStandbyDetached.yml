rule_files: [../pgxact.rules.yml]
evaluation_interval: 15s
tests:
  - name: is quiet, warns, turns critical, and resolves
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x8
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x8
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject="",severity="warning"}
        values: _ _ 1 1 stale
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject="",severity="critical"}
        values: _ _ _ _ 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject=""}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_standby_behind_bytes{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 67108864x8
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactStandbyDetached
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactStandbyDetached
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: standby_detached, severity: warning}
            exp_annotations:
              summary: Standby orders/db1 has stopped following its primary
              description: >-
                The standby neither streams nor replays. Its reads are stale, and a failover to it would lose data.
                Behind by 64MiB. Seen for 2m 10s.
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactStandbyDetached
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=standby_detached&subject=
                dashboard_url: http://127.0.0.1:3000/d/pgxact-replication?var-cluster=orders
      - eval_time: 5m
        alertname: PgxactStandbyDetached
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: standby_detached, severity: critical}
            exp_annotations:
              summary: Standby orders/db1 has stopped following its primary
              description: >-
                The standby neither streams nor replays. Its reads are stale, and a failover to it would lose data.
                Behind by 64MiB. Seen for 5m 10s.
              <<: *links
      - eval_time: 6m30s
        alertname: PgxactStandbyDetached
        exp_alerts: []

  - name: a blocked standby has no lag to show, and its alert is an echo
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x8
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x8
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject="",severity="critical"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_finding_echo{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject=""}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject=""}
        values: _ _ 130.7+60x3 stale
    alert_rule_test:
      - eval_time: 2m
        alertname: PgxactStandbyDetached
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: standby_detached, severity: critical, role: echo}
            exp_annotations:
              summary: Standby orders/db1 has stopped following its primary
              description: >-
                The standby neither streams nor replays. Its reads are stale, and a failover to it would lose data. Seen
                for 2m 10s.
              <<: *links

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale _ 1x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject="",severity="critical"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="standby_detached",subject=""}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactStandbyDetached
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: standby_detached, severity: critical}
            exp_annotations:
              summary: Standby orders/db1 has stopped following its primary
              description: >-
                The standby neither streams nor replays. Its reads are stale, and a failover to it would lose data. Held
                until an exporter can judge it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactStandbyDetached
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactStandbyDetached"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="critical"}'
            value: 33
