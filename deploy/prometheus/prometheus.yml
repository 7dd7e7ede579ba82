global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Compose's DNS lists every container of a scaled service.
  - job_name: payonce
    dns_sd_configs:
      - names: [order, payment, retry-0, retry-1, dlq, audit, console, gateway, notify]
        type: A
        port: 8080
        refresh_interval: 10s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: service
