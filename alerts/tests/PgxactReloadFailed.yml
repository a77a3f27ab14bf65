rule_files: [../pgxact.rules.yml]
evaluation_interval: 15s
tests:
  - name: is quiet for a mistake soon mended, fires once for a process, and resolves
    interval: 1m
    input_series:
      - series: pgxact_config_last_reload_successful{job="pgxact",instance="a:10187/orders"}
        values: 1 0 1 0x5 1
      - series: pgxact_config_last_reload_successful{job="pgxact",instance="a:10187/users"}
        values: 1 0 1 0x5 1
      - series: pgxact_config_last_reload_successful{job="pgxact",instance="b:10187"}
        values: 1x9
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactReloadFailed
        exp_alerts: []
      - eval_time: 7m
        alertname: PgxactReloadFailed
        exp_alerts: []
      - eval_time: 8m
        alertname: PgxactReloadFailed
        exp_alerts:
          - exp_labels: {job: pgxact, exporter: "a:10187", severity: warning}
            exp_annotations:
              summary: Exporter a:10187 refused its new configuration
              description: >-
                It runs on with the last valid configuration, and would not survive a restart. Its log and
                `pgxact-exporter check-config` give the error.
              runbook_url: http://a:10187/runbooks/PgxactReloadFailed
              dashboard_url: http://127.0.0.1:3000/d/pgxact-fleet
      - eval_time: 9m
        alertname: PgxactReloadFailed
        exp_alerts: []
