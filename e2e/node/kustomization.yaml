# The default install with preemption, changed only as far as a node without a pod network needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests
components:
  - ../../manifests/components/preemption
images:
  - {name: claimant, newName: localhost/claimant, newTag: e2e}
patches:
  - path: host-network.yaml
  # Only the privileged level allows the host's network.
  - target: {kind: Namespace}
    patch: |
      - {op: remove, path: /metadata/labels}
  # Nothing routes a Service's address, so the test forwards this name's port 443 to the guard.
  - target: {kind: Service}
    patch: |
      - {op: replace, path: /spec, value: {type: ExternalName, externalName: 127.0.0.1}}
