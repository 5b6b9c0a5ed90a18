# A large pod among small ones. Each comes at its creation time, and runs for its duration.
apiVersion: v1
kind: Pod
metadata:
  name: holder
  creationTimestamp: "2026-12-01T09:00:00Z"
  annotations: {claimant/replay-duration: 2h}
spec:
  activeDeadlineSeconds: 7200
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
  containers: [{name: main, image: example.com/app}]
---
apiVersion: v1
kind: Pod
metadata:
  name: large
  creationTimestamp: "2026-12-01T09:10:00Z"
  annotations: {claimant/replay-duration: 1h}
spec:
  activeDeadlineSeconds: 7200
  resourceClaims: [{name: gpu, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: example.com/app}]
---
apiVersion: v1
kind: Pod
metadata:
  name: long
  creationTimestamp: "2026-12-01T09:30:00Z"
  annotations: {claimant/replay-duration: 8h}
spec:
  activeDeadlineSeconds: 36000
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
  containers: [{name: main, image: example.com/app}]
---
apiVersion: v1
kind: Pod
metadata:
  name: short
  creationTimestamp: "2026-12-01T09:40:00Z"
  annotations: {claimant/replay-duration: 45m}
spec:
  activeDeadlineSeconds: 3600
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
  containers: [{name: main, image: example.com/app}]
