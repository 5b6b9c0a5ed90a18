# No guard. claimant serves only nodes that have both the label and the taint claimant/serve.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: deployment.yaml
  - target: {kind: .*WebhookConfiguration|Service}
    path: delete.yaml
  - target: {name: claimant-guard}
    path: delete.yaml
