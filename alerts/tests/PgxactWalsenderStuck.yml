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
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="cdc",severity="warning"}
        values: _ _ 1 1 stale
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="cdc",severity="critical"}
        values: _ _ _ _ 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="cdc"}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_walsender_state{instance="a:10187",pg_cluster="orders",pg_node="db1",sender="cdc",kind="logical",state="decode_stalled"}
        values: _ _ 1 1 1 1 stale
      - series: pgxact_walsender_state{instance="a:10187",pg_cluster="orders",pg_node="db1",sender="other",kind="logical",state="ok"}
        values: 1x8
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="cdc",user="app",database="shop",application="import"}
        values: _ _ 1 1 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactWalsenderStuck
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactWalsenderStuck
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: walsender_stuck, subject: cdc, severity: warning}
            exp_annotations:
              summary: Replication to cdc is stuck on orders/db1
              description: >-
                Sender "cdc" has work pending and makes no progress. State: decode_stalled. Seen for 2m 10s. Culprit:
                application "import", user "app", database "shop".
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactWalsenderStuck
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=walsender_stuck&subject=cdc
                dashboard_url: http://127.0.0.1:3000/d/pgxact-replication?var-cluster=orders&var-node=db1&var-sender=cdc
      - eval_time: 5m
        alertname: PgxactWalsenderStuck
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: walsender_stuck, subject: cdc, severity: critical}
            exp_annotations:
              summary: Replication to cdc is stuck on orders/db1
              description: >-
                Sender "cdc" has work pending and makes no progress. State: decode_stalled. Seen for 5m 10s. Culprit:
                application "import", user "app", database "shop".
              <<: *links
      - eval_time: 6m30s
        alertname: PgxactWalsenderStuck
        exp_alerts: []

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale _ 1x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="cdc",severity="critical"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="cdc"}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactWalsenderStuck
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: walsender_stuck, subject: cdc, severity: critical}
            exp_annotations:
              summary: Replication to cdc is stuck on orders/db1
              description: >-
                Sender "cdc" has work pending and makes no progress. Held until an exporter can judge it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactWalsenderStuck
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactWalsenderStuck"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="critical"}'
            value: 33

  - name: a sender's name cannot break the queries in the text
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="a\"b\\c}\ufffd",severity="warning"}
        values: 1
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="a\"b\\c}\ufffd"}
        values: 120
      - series: pgxact_walsender_state{instance="a:10187",pg_cluster="orders",pg_node="db1",sender="a\"b\\c}\ufffd",state="no_consumer"}
        values: 1
    alert_rule_test:
      - eval_time: 0m
        alertname: PgxactWalsenderStuck
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: walsender_stuck, subject: "a\"b\\c}\ufffd", severity: warning}
            exp_annotations:
              summary: Replication to a"b\c}� is stuck on orders/db1
              description: >-
                Sender "a\"b\\c}�" has work pending and makes no progress. State: no_consumer. Seen for 2m 0s.
              runbook_url: http://a:10187/runbooks/PgxactWalsenderStuck
              incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=walsender_stuck&subject=a%22b%5Cc%7D%EF%BF%BD
              dashboard_url: http://127.0.0.1:3000/d/pgxact-replication?var-cluster=orders&var-node=db1&var-sender=a%22b%5Cc%7D%EF%BF%BD

  - name: an undecided sender does not hold another's alert
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="cdc",severity="critical"}
        values: 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="walsender_stuck",subject="other"}
        values: 1x5
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="slot_at_risk",subject="*"}
        values: 1x5
    alert_rule_test:
      - eval_time: 2m30s
        alertname: PgxactWalsenderStuck
        exp_alerts: []

  - name: the risk of a decode stall is only information
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="decode_stall_risk",subject="cdc",severity="info"}
        values: 1x5
    alert_rule_test:
      - eval_time: 5m
        alertname: PgxactWalsenderStuck
        exp_alerts: []
    promql_expr_test:
      - expr: ALERTS
        eval_time: 5m
        exp_samples: []
