# The guard serves a certificate of yours. The pods wait for a Secret, claimant-guard, that holds
# tls.crt and tls.key for claimant.claimant-system.svc, and their issuer as ca.crt.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Deployment}
    path: deployment.yaml
  # With no authority of its own, claimant needs no right to Secrets.
  - target: {kind: Role|RoleBinding, name: claimant-guard}
    path: delete.yaml
