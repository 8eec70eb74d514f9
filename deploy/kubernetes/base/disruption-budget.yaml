apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: deferral
spec:
  maxUnavailable: 1
  # While the database is away every replica is unready, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: service
