rule_files: [../pgxact.rules.yml]
evaluation_interval: 15s
tests:
  - name: is quiet for a brief fault, fires once for a process, goes on while a damaged file lies there, and resolves
    interval: 1m
    input_series:
      - series: pgxact_store_healthy{job="pgxact",instance="a:10187/orders"}
        values: 1 0 1 0x5 1 1
      - series: pgxact_store_healthy{job="pgxact",instance="a:10187/users"}
        values: 1 0 1 0x5 1 1
      - series: pgxact_store_damaged_files{job="pgxact",instance="a:10187/orders"}
        values: 0x7 2 2 0
      - series: pgxact_store_damaged_files{job="pgxact",instance="a:10187/users"}
        values: 0x7 2 2 0
      - series: pgxact_store_healthy{job="pgxact",instance="b:10187"}
        values: 1x10
      - series: pgxact_store_damaged_files{job="pgxact",instance="b:10187"}
        values: 0x10
      - series: pgxact_build_info{job="pgxact",instance="without-a-store:10187"}
        values: 1x10
    alert_rule_test:
      - eval_time: 1m
        alertname: PgxactStoreFailing
        exp_alerts: []
      - eval_time: 7m
        alertname: PgxactStoreFailing
        exp_alerts: []
      - eval_time: 8m
        alertname: PgxactStoreFailing
        exp_alerts:
          - exp_labels: {job: pgxact, exporter: "a:10187", severity: warning}
            exp_annotations:
              summary: Exporter a:10187 cannot write its record of incidents
              description: >-
                New incidents wait in memory, and a restart would lose them. The exporter's log gives the reason. Polls
                and alerts go on.
              <<: &links
                runbook_url: http://a:10187/runbooks/PgxactStoreFailing
                dashboard_url: http://127.0.0.1:3000/d/pgxact-fleet
      - eval_time: 9m
        alertname: PgxactStoreFailing
        exp_alerts:
          - exp_labels: {job: pgxact, exporter: "a:10187", severity: warning}
            exp_annotations:
              summary: Exporter a:10187 found its record of incidents damaged
              description: >-
                It has begun a new record. Damaged files to remove from its folder: 2. Polls and alerts go on.
              <<: *links
      - eval_time: 10m
        alertname: PgxactStoreFailing
        exp_alerts: []
