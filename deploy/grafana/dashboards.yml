apiVersion: 1
providers:
  - name: deferral
    type: file
    options:
      path: /etc/grafana/dashboards
