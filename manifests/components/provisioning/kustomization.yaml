# Has groups ask cluster-autoscaler for their nodes: list this folder under `components`, after the pod webhooks.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
labels:
  - pairs: {app.kubernetes.io/name: claimant}
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: claimant}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --provisioning-class=best-effort-atomic-scale-up.autoscaling.x-k8s.io
