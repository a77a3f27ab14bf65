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
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="warning"}
        values: _ _ 1 1 stale
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: _ _ _ _ 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: _ _ 130.7+60x3 stale
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",user="app",database="shop",application="import"}
        values: _ _ 1 1 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactSubxactOverflow
        exp_alerts: []
      - eval_time: 2m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: warning}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Seen for 2m 10s. Culprit: application "import", user "app", database
                "shop".
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactSubxactOverflow
                incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=subxact_overflow&subject=
                dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders&var-node=db1
      - eval_time: 5m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Seen for 5m 10s. Culprit: application "import", user "app", database
                "shop".
              <<: *links
      - eval_time: 6m30s
        alertname: PgxactSubxactOverflow
        exp_alerts: []

  - name: a restart of the exporter neither resolves nor repeats it
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x6
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale _ 1x6
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1 1 stale _ _ _ _ 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",subject="*"}
        values: _ _ _ _ 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: _ _ _ _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Held until an exporter can judge it.
              <<: *links
      - eval_time: 9m30s
        alertname: PgxactSubxactOverflow
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactSubxactOverflow"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="critical"}'
            value: 33

  - name: two exporters that disagree on severity and culprit give one alert
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="warning"}
        values: 1
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: 40
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",user="app",database="shop",application="import"}
        values: 1
      - series: pgxact_build_info{instance="b:10187"}
        values: 1
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: 1
      - series: pgxact_finding{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1
      - series: pgxact_finding_duration_seconds{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: 400
      - series: pgxact_finding_culprit_info{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",user="etl",database="dw",application="load"}
        values: 1
    alert_rule_test:
      - eval_time: 0m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Seen for 6m 40s. Culprit: application "import", user "app", database
                "shop".
              <<: *links

  - name: keeps the cluster's labels, drops the exporter's but for its namespace, and links past an instance from /sd
    interval: 1m
    input_series:
      - series: pgxact_build_info{job="db",instance="a:10187/orders",pod="p",container="c",endpoint="e",service="s",namespace="n"}
        values: 1
      - series: pgxact_up{job="db",instance="a:10187/orders",pod="p",container="c",endpoint="e",service="s",namespace="n",pg_cluster="orders",pg_node="db1",team="payments"}
        values: 1
      - series: pgxact_finding{job="db",instance="a:10187/orders",pod="p",container="c",endpoint="e",service="s",namespace="n",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical",team="payments"}
        values: 1
      - series: pgxact_finding_duration_seconds{job="db",instance="a:10187/orders",pod="p",container="c",endpoint="e",service="s",namespace="n",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: 400
    alert_rule_test:
      - eval_time: 0m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical, team: payments, namespace: "n"}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Seen for 6m 40s.
              <<: *links

  - name: quotes a culprit's text
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: 400
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",user="a\"b\\c",database="d\ne",application="{{ .X }} %s"}
        values: 1
    alert_rule_test:
      - eval_time: 0m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Seen for 6m 40s. Culprit: application "{{ .X }} %s", user "a\"b\\c",
                database "d\ne".
              <<: *links

  - name: leaves out a culprit of which nothing is known
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1
      - series: pgxact_finding_duration_seconds{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: 400
      - series: pgxact_finding_culprit_info{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",user=""}
        values: 1
    alert_rule_test:
      - eval_time: 0m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Seen for 6m 40s.
              <<: *links

  - name: stays critical while a replacement exporter climbs through warning
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1 1 stale
      - series: pgxact_build_info{instance="b:10187"}
        values: _x4 1x6
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: _x4 1x6
      - series: pgxact_undecided{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",subject="*"}
        values: _x4 1 stale
      - series: pgxact_undecided{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: _x5 1 1 stale
      - series: pgxact_finding{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="warning"}
        values: _x5 1 1 stale
      - series: pgxact_finding{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: _x7 1 1 stale
      - series: pgxact_finding_duration_seconds{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: _x5 60+60x3 stale
    alert_rule_test:
      - eval_time: 3m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Held until an exporter can judge it.
              runbook_url: http://127.0.0.1:10187/runbooks/PgxactSubxactOverflow
              incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=subxact_overflow&subject=
              dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders&var-node=db1
      - eval_time: 6m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Seen for 2m 0s.
              runbook_url: http://b:10187/runbooks/PgxactSubxactOverflow
              incident_url: http://b:10187/incidents/latest?cluster=orders&node=db1&kind=subxact_overflow&subject=
              dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders&var-node=db1
      - eval_time: 9m30s
        alertname: PgxactSubxactOverflow
        exp_alerts: []
    promql_expr_test:
      # One series, present at every evaluation.
      - expr: sum by (severity) (count_over_time(ALERTS{alertname="PgxactSubxactOverflow"}[8m1s]))
        eval_time: 8m
        exp_samples:
          - labels: '{severity="critical"}'
            value: 33

  - name: resolves when the incident ended during the restart
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale _ 1x4
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale _ 1x4
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",subject="*"}
        values: _x4 1 stale
    alert_rule_test:
      - eval_time: 4m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Held until an exporter can judge it.
              <<: *links
      - eval_time: 5m30s
        alertname: PgxactSubxactOverflow
        exp_alerts: []

  - name: a start alone raises nothing
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x3
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x3
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",subject="*"}
        values: 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow"}
        values: _ 1x2
    alert_rule_test:
      - eval_time: 0m
        alertname: PgxactSubxactOverflow
        exp_alerts: []
      - eval_time: 3m
        alertname: PgxactSubxactOverflow
        exp_alerts: []

  - name: an exporter that never reaches the node does not hold what another has ruled out
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1 1 stale
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x5
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: 0x5
      - series: pgxact_undecided{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",subject="*"}
        values: 1x5
    alert_rule_test:
      - eval_time: 2m30s
        alertname: PgxactSubxactOverflow
        exp_alerts: []

  - name: an exporter that has lost the node does not release what another has yet to judge
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1 1 stale
      - series: pgxact_undecided{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",subject="*"}
        values: _ _ 1x3
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x5
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: 0x5
    alert_rule_test:
      - eval_time: 5m
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Held until an exporter can judge it.
              <<: *links

  - name: a dead exporter holds nothing while its twin reports the node
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1 1 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1 1 stale
      - series: up{instance="a:10187"}
        values: 1 1 0x3
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1 1 stale
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x5
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5
      - series: pgxact_finding{instance="b:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1 1 1 stale
    alert_rule_test:
      - eval_time: 3m30s
        alertname: PgxactSubxactOverflow
        exp_alerts: []
