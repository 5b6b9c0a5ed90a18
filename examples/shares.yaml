# A GPU that pods share by memory, in steps of 8Gi. Try: claimant simulate -f examples/shares.yaml
apiVersion: v1
kind: Node
metadata: {name: node-a}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node-a-gpus}
spec:
  driver: gpu.example.com
  nodeName: node-a
  pool: {name: node-a, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      allowMultipleAllocations: true
      capacity:
        memory:
          value: 80Gi
          requestPolicy:
            default: 8Gi
            validRange: {min: 8Gi, step: 8Gi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: some-memory}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            capacity:
              requests: {memory: 20Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: model-1}
spec:
  nodeName: node-a
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: some-memory}
  containers:
    - name: main
      image: busybox
      resources:
        claims: [{name: gpu}]
---
apiVersion: v1
kind: Pod
metadata: {name: model-2}
spec:
  nodeName: node-a
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: some-memory}
  containers:
    - name: main
      image: busybox
      resources:
        claims: [{name: gpu}]
---
apiVersion: v1
kind: Pod
metadata: {name: model-3}
spec:
  nodeName: node-a
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: some-memory}
  containers:
    - name: main
      image: busybox
      resources:
        claims: [{name: gpu}]
