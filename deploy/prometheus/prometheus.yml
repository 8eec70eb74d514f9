# For compose.yaml, which runs one replica.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: deferral
    authorization:
      credentials_file: /run/deferral/key
    static_configs:
      - targets: ["service:8000"]
