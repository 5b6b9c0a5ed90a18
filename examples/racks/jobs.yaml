# `train` takes the rack that it fits most tightly. `pretrain` needs all of r1, and is told why it has to wait.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.example.com, count: 4}
---
# All pods of `train` share this claim.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: train-nvlink}
spec:
  devices:
    requests:
      - name: nvlink
        exactly: {deviceClassName: nvlink.example.com}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        claimant/group-size: "2"
        claimant/required-topology: topology.example.com/rack
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: four-gpus}
        - {name: nvlink, resourceClaimName: train-nvlink}
      containers:
        - name: main
          image: busybox
          resources:
            claims: [{name: gpus}, {name: nvlink}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        claimant/group-size: "4"
        claimant/required-topology: topology.example.com/rack
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: four-gpus}
      containers:
        - name: main
          image: busybox
          resources:
            claims: [{name: gpus}]
