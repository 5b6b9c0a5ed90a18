# Keeps freed devices for a pod or group that has waited for ten minutes. It evicts nobody.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/save-up
