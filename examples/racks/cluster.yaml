# Rack r1 has four nodes of four GPUs, and r2 has two. Each rack also has an NVLink domain, which reaches all its nodes.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: nvlink.example.com}
spec:
  selectors:
    - cel: {expression: device.driver == "nvlink.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r1-nvlink}
spec:
  driver: nvlink.example.com
  nodeSelector:
    nodeSelectorTerms:
      - matchExpressions: [{key: topology.example.com/rack, operator: In, values: [r1]}]
  pool: {name: r1, generation: 1, resourceSliceCount: 1}
  devices: [{name: domain}]
---
apiVersion: v1
kind: Node
metadata: {name: r1-a, labels: {topology.example.com/rack: r1}}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r1-a-gpus}
spec:
  driver: gpu.example.com
  nodeName: r1-a
  pool: {name: r1-a, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: r1-b, labels: {topology.example.com/rack: r1}}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r1-b-gpus}
spec:
  driver: gpu.example.com
  nodeName: r1-b
  pool: {name: r1-b, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: r1-c, labels: {topology.example.com/rack: r1}}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r1-c-gpus}
spec:
  driver: gpu.example.com
  nodeName: r1-c
  pool: {name: r1-c, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: r1-d, labels: {topology.example.com/rack: r1}}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r1-d-gpus}
spec:
  driver: gpu.example.com
  nodeName: r1-d
  pool: {name: r1-d, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r2-nvlink}
spec:
  driver: nvlink.example.com
  nodeSelector:
    nodeSelectorTerms:
      - matchExpressions: [{key: topology.example.com/rack, operator: In, values: [r2]}]
  pool: {name: r2, generation: 1, resourceSliceCount: 1}
  devices: [{name: domain}]
---
apiVersion: v1
kind: Node
metadata: {name: r2-a, labels: {topology.example.com/rack: r2}}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r2-a-gpus}
spec:
  driver: gpu.example.com
  nodeName: r2-a
  pool: {name: r2-a, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: r2-b, labels: {topology.example.com/rack: r2}}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: r2-b-gpus}
spec:
  driver: gpu.example.com
  nodeName: r2-b
  pool: {name: r2-b, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
# A notebook has one GPU in rack r1.
apiVersion: v1
kind: Pod
metadata: {name: notebook, uid: notebook}
spec:
  nodeName: r1-a
  resourceClaims:
    - {name: gpu, resourceClaimName: notebook-gpu}
  containers:
    - name: main
      image: busybox
      resources:
        claims: [{name: gpu}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: notebook-gpu, finalizers: [resource.kubernetes.io/delete-protection]}
spec:
  devices:
    requests:
      - name: gpu
        exactly: {deviceClassName: gpu.example.com}
status:
  allocation:
    devices:
      results: [{request: gpu, driver: gpu.example.com, pool: r1-a, device: gpu-0}]
    nodeSelector:
      nodeSelectorTerms:
        - matchFields: [{key: metadata.name, operator: In, values: [r1-a]}]
  reservedFor: [{resource: pods, name: notebook, uid: notebook}]
