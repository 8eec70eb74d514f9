apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Put ../gpu in the place of ../base to serve on cards.
resources: [../base, deployment.yaml, cache.yaml]
components: [../confined]
configMapGenerator:
  - name: deferral
    behavior: merge
    literals:
      - DEFERRAL_KEEP_INPUTS=consulted
