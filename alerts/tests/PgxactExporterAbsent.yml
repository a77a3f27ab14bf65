rule_files: [../pgxact.rules.yml]
evaluation_interval: 1m
tests:
  - name: is quiet, fires when one shard vanishes, and resolves
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x4 stale _x24 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1",team="payments"}
        values: 1x4 stale _x24 1x5
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db2",team="payments"}
        values: 1x4 stale _x24 1x5
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x35
      - series: pgxact_up{instance="b:10187",pg_cluster="users",pg_node="db1"}
        values: 1x35
    alert_rule_test:
      - eval_time: 4m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 9m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 10m
        alertname: PgxactExporterAbsent
        exp_alerts:
          - exp_labels: {pg_cluster: orders, team: payments, severity: warning}
            exp_annotations:
              summary: No pgxact-exporter reports orders
              description: >-
                Nothing has watched db1, last reported by a:10187, for 5m 0s. Unwatched nodes in this cluster: 2.
                Their alerts can neither start nor resolve.
              <<: &links
                runbook_url: http://b:10187/runbooks/PgxactExporterAbsent
                dashboard_url: http://127.0.0.1:3000/d/pgxact-fleet?var-cluster=orders
      - eval_time: 29m
        alertname: PgxactExporterAbsent
        exp_alerts:
          - exp_labels: {pg_cluster: orders, team: payments, severity: warning}
            exp_annotations:
              summary: No pgxact-exporter reports orders
              description: >-
                Nothing has watched db1, last reported by a:10187, for 24m 0s. Unwatched nodes in this cluster: 2.
                Their alerts can neither start nor resolve.
              <<: *links
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: gives one alert when the only exporter vanishes
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187/orders"}
        values: 1x4 stale _x24 1x5
      - series: pgxact_up{instance="a:10187/orders",pg_cluster="orders",pg_node="db1"}
        values: 1x4 stale _x24 1x5
    alert_rule_test:
      - eval_time: 10m
        alertname: PgxactExporterAbsent
        exp_alerts:
          - exp_labels: {pg_cluster: orders, severity: warning}
            exp_annotations:
              summary: No pgxact-exporter reports orders
              description: >-
                Nothing has watched db1, last reported by a:10187/orders, for 5m 0s. Unwatched nodes in this cluster:
                1. Their alerts can neither start nor resolve.
              runbook_url: http://a:10187/runbooks/PgxactExporterAbsent
              dashboard_url: http://127.0.0.1:3000/d/pgxact-fleet?var-cluster=orders
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: notices series that stop without a staleness marker
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x4
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x4
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x30
      - series: pgxact_up{instance="b:10187",pg_cluster="users",pg_node="db1"}
        values: 1x30
    alert_rule_test:
      - eval_time: 8m
        alertname: PgxactExporterAbsent
        exp_alerts: []
    promql_expr_test:
      - expr: count by (pg_cluster) (ALERTS{alertname="PgxactExporterAbsent",alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - labels: '{pg_cluster="orders"}'
            value: 1

  - name: fires when no exporter was ever scraped
    interval: 1m
    input_series:
      - series: up{instance="a:10187"}
        values: 0x10
      - series: pgxact_build_info{instance="a:10187"}
        values: _x8 1x2
    alert_rule_test:
      - eval_time: 4m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 5m
        alertname: PgxactExporterAbsent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No pgxact-exporter reports anything
              description: >-
                Prometheus has no series from any pgxact-exporter, so no finding can raise an alert.
              runbook_url: http://127.0.0.1:10187/runbooks/PgxactExporterAbsent
              dashboard_url: http://127.0.0.1:3000/d/pgxact-fleet
      - eval_time: 8m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: fires for a sidecar that is down while its cluster has others
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x4 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x4 stale
      - series: up{instance="a:10187"}
        values: 1x4 0x25
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x30
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db2"}
        values: 1x30
    alert_rule_test:
      - eval_time: 25m
        alertname: PgxactExporterAbsent
        exp_alerts:
          - exp_labels: {pg_cluster: orders, severity: warning}
            exp_annotations:
              summary: No pgxact-exporter reports orders
              description: >-
                Nothing has watched db1, last reported by a:10187, for 20m 0s. Unwatched nodes in this cluster: 1.
                Their alerts can neither start nor resolve.
              <<: *links

  - name: is quiet when a sidecar is scaled away
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x4 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x4 stale
      - series: up{instance="a:10187"}
        values: 1x4 stale
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x30
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db2"}
        values: 1x30
    alert_rule_test:
      - eval_time: 11m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 19m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: is quiet while a second copy remains
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x4 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x4 stale
      - series: up{instance="a:10187"}
        values: 1x4 0x25
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x30
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x30
    alert_rule_test:
      - eval_time: 11m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 19m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: is quiet when a discovered standby expires
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x30
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x30
      - series: up{instance="a:10187"}
        values: 1x30
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db2"}
        values: 1x4 stale
    alert_rule_test:
      - eval_time: 11m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 19m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: is quiet when a standby expires and one of two copies dies
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x5 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5 stale
      - series: up{instance="a:10187"}
        values: 1x5 0x24
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db2"}
        values: 1x5 stale
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x30
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x30
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db2"}
        values: 1x4 stale
    alert_rule_test:
      - eval_time: 11m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 19m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: is quiet when a standby expires and the exporter is then replaced
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x5 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x5 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db2"}
        values: 1x4 stale
      - series: pgxact_build_info{instance="b:10187"}
        values: _x7 1x23
      - series: pgxact_up{instance="b:10187",pg_cluster="orders",pg_node="db1"}
        values: _x7 1x23
    alert_rule_test:
      - eval_time: 11m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 19m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: is quiet when a running exporter drops a cluster
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x30
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x30
      - series: pgxact_up{instance="a:10187",pg_cluster="users",pg_node="db1"}
        values: 1x4 stale
    alert_rule_test:
      - eval_time: 11m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 19m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: is quiet when only the database is down
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x30
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 0x30
    alert_rule_test:
      - eval_time: 11m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 19m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 30m
        alertname: PgxactExporterAbsent
        exp_alerts: []

  - name: ends after a day, with the alerts that it held
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187"}
        values: 1x4 stale
      - series: pgxact_up{instance="a:10187",pg_cluster="orders",pg_node="db1"}
        values: 1x4 stale
      - series: pgxact_finding{instance="a:10187",pg_cluster="orders",pg_node="db1",kind="subxact_overflow",severity="critical"}
        values: 1x4 stale
      - series: pgxact_build_info{instance="b:10187"}
        values: 1x1450
      - series: pgxact_up{instance="b:10187",pg_cluster="users",pg_node="db1"}
        values: 1x1450
    alert_rule_test:
      - eval_time: 24h
        alertname: PgxactExporterAbsent
        exp_alerts:
          - exp_labels: {pg_cluster: orders, severity: warning}
            exp_annotations:
              summary: No pgxact-exporter reports orders
              description: >-
                Nothing has watched db1, last reported by a:10187, for 23h 55m 0s. Unwatched nodes in this cluster: 1.
                Their alerts can neither start nor resolve.
              <<: *links
      - eval_time: 24h7m
        alertname: PgxactExporterAbsent
        exp_alerts: []
      - eval_time: 24h
        alertname: PgxactSubxactOverflow
        exp_alerts:
          - exp_labels: {pg_cluster: orders, pg_node: db1, kind: subxact_overflow, severity: critical}
            exp_annotations:
              summary: Subtransaction overflow on orders/db1
              description: >-
                A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby that
                starts may refuse connections. Held until an exporter can judge it.
              runbook_url: http://b:10187/runbooks/PgxactSubxactOverflow
              incident_url: http://a:10187/incidents/latest?cluster=orders&node=db1&kind=subxact_overflow&subject=
              dashboard_url: http://127.0.0.1:3000/d/pgxact-cluster?var-cluster=orders&var-node=db1
      - eval_time: 24h7m
        alertname: PgxactSubxactOverflow
        exp_alerts: []

  - name: has the namespace of the exporter that went
    interval: 1m
    input_series:
      - series: pgxact_build_info{instance="a:10187",namespace="db"}
        values: 1 stale
      - series: pgxact_up{instance="a:10187",namespace="db",pg_cluster="orders",pg_node="db1"}
        values: 1 stale
    promql_expr_test:
      - expr: count by (namespace) (ALERTS{alertname="PgxactExporterAbsent",alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - labels: '{namespace="db"}'
            value: 1
