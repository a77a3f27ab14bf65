global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - pgxact.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: pgxact
    static_configs:
      - targets: ["exporter:10187"]
        # The alerts' links are made from this, and are opened on the host.
        labels: {instance: "127.0.0.1:10187"}
