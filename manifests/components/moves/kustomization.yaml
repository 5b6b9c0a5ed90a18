# Moves pods that allow it, in any variant that has the pod webhooks: list this folder under its `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
labels:
  - pairs: {app.kubernetes.io/name: claimant}
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: claimant}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --moves}
