# To merge into a cluster's Prometheus. It scrapes each pod, ready or not: the Service would give a different
# replica's counters each time, and none while the database is away.
rule_files: [rules.yml]

scrape_configs:
  - job_name: deferral
    scrape_interval: 15s
    authorization:
      credentials_file: /run/deferral/key
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [deferral]
        selectors:
          - role: pod
            label: app.kubernetes.io/name=deferral,app.kubernetes.io/component=service
            field: status.phase=Running
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
