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
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="slot_at_risk",subject="cdc",severity="critical"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="slot_at_risk",subject="cdc"}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_walsender_state{instance="a:10187",pg_cluster="orders",pg_node="db1",sender="cdc",kind="logical",state="consumer_not_acking"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_slot_retained_bytes{instance="a:10187",pg_cluster="orders",pg_node="db1",sender="cdc"}
        values: 12884901888x5
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="slot_at_risk",subject="cdc",user="app",database="shop",application="import"}
        values: _ _ 1 1 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactSlotAtRisk
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactSlotAtRisk
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: slot_at_risk, subject: cdc, severity: critical}
            exp_annotations:
              summary: Replication slot cdc is at risk on orders/db1
              description: >-
                Slot "cdc" is lost, is near its WAL limit, or retains too much WAL. State: consumer_not_acking.
                Retained: 12GiB. Seen for 2m 10s. Culprit: application "import", user "app", database "shop".
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactSlotAtRisk
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=slot_at_risk&subject=cdc
                dashboard_url: http://127.0.0.1:3000/d/pgxact-replication?var-cluster=orders&var-node=db1&var-sender=cdc
      - eval_time: 6m30s
        alertname: PgxactSlotAtRisk
        exp_alerts: []

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale _ 1x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="slot_at_risk",subject="cdc",severity="critical"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="slot_at_risk",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="slot_at_risk",subject="cdc"}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactSlotAtRisk
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: slot_at_risk, subject: cdc, severity: critical}
            exp_annotations:
              summary: Replication slot cdc is at risk on orders/db1
              description: >-
                Slot "cdc" is lost, is near its WAL limit, or retains too much WAL. Held until an exporter can judge
                it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactSlotAtRisk
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactSlotAtRisk"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="critical"}'
            value: 33
