apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: claimant
description: Above every workload, since pods with devices wait while claimant is down.
value: 1000000000
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: claimant
  namespace: claimant-system
spec:
  maxUnavailable: 1
  # A replica that is not ready must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: claimant}
