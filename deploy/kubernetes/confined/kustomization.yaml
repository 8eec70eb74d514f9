# What every pod here shares: the namespace, a label, and what Pod Security's `restricted` level asks.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: deferral
labels:
  - pairs:
      app.kubernetes.io/name: deferral
    includeSelectors: true
patches:
  - target:
      kind: Deployment|Job
    patch: |
      - op: add
        path: /spec/template/spec/automountServiceAccountToken
        value: false
      # With links on, the Service named deferral gives later pods DEFERRAL_PORT=tcp://…, which is one of our settings.
      - op: add
        path: /spec/template/spec/enableServiceLinks
        value: false
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
