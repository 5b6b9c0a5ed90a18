apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/name: claimant}
resources:
  - namespace.yaml
  - rbac.yaml
  - viewer.yaml
  - deployment.yaml
  - availability.yaml
  - flow-schemas.yaml
  - guard.yaml
