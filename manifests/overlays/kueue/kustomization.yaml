# Has Kueue admit a Workload only once its devices are reserved. Before you remove this, take the AdmissionCheck out of
# your ClusterQueues, and afterwards run `claimant release`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/pod-webhooks
  - ../../components/kueue
