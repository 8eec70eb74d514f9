apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - store.yaml
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
components: [../confined]
# Its name carries a hash, so a change here restarts the replicas one by one.
configMapGenerator:
  - name: deferral
    literals:
      - DEFERRAL_MODEL=default
      - DEFERRAL_EXPERT=queue
      # Requests still arrive for a moment after a pod is told to stop, until every proxy has heard.
      - DEFERRAL_STOP_DELAY_SECONDS=5
