# No guard. Safe only where no other allocator reaches the devices of the selected nodes.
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
