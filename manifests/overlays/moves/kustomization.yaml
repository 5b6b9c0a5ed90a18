# Moves pods that allow it, to make room for one that waits.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/pod-webhooks
  - ../../components/moves
