# Eight ranks, of which each four share an NVLink clique. A channel belongs to one node, so the ComputeDomain alone
# would not keep them together.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata: {name: train}
spec:
  numNodes: 0
  channel:
    resourceClaimTemplate: {name: train-channel}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, count: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    metadata:
      annotations:
        claimant/group-size: "8"
        claimant/segment-size: "4"
        claimant/segment-topology: nvidia.com/gpu.clique
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: four-gpus}
        - {name: channel, resourceClaimTemplateName: train-channel}
      containers:
        - name: main
          image: busybox
          resources:
            claims: [{name: gpus}, {name: channel}]
