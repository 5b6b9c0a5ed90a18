# Turns the scheduler API on. The pods wait for a Secret, claimant-api, that holds the server's
# tls.crt and tls.key, and as ca.crt the authority that signs the schedulers' certificates.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/name: claimant}
resources:
  - ../../base
  - rbac.yaml
  - api.yaml
patches:
  - target: {kind: Deployment}
    path: deployment.yaml
