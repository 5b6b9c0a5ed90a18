# Runs claimant on its nodes' own network, for a control plane that cannot reach pod addresses, as on
# EKS with an overlay network. Ports 8080 and 8443 must be free on two nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Deployment}
    # A third replica would need a third node.
    patch: |
      - {op: add, path: /spec/template/spec/hostNetwork, value: true}
      - {op: replace, path: /spec/strategy/rollingUpdate, value: {maxSurge: 0, maxUnavailable: 1}}
  # Only the privileged level allows the host's network.
  - target: {kind: Namespace}
    patch: |
      - {op: replace, path: /metadata/labels/pod-security.kubernetes.io~1enforce, value: privileged}
      - {op: replace, path: /metadata/labels/pod-security.kubernetes.io~1warn, value: privileged}
