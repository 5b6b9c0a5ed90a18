# The free nodes of three NVL72 racks: three in clique a, five in b and four in c. Each has four GPUs and an IMEX channel.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.nvidia.com"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-default-channel.nvidia.com}
spec:
  selectors:
    - cel: {expression: device.driver == "compute-domain.nvidia.com"}
---
apiVersion: v1
kind: Node
metadata: {name: a0, labels: {nvidia.com/gpu.clique: a}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a0-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: a0
  pool: {name: a0, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a0-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: a0
  pool: {name: a0, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: a1, labels: {nvidia.com/gpu.clique: a}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: a1
  pool: {name: a1, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a1-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: a1
  pool: {name: a1, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: a2, labels: {nvidia.com/gpu.clique: a}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a2-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: a2
  pool: {name: a2, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a2-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: a2
  pool: {name: a2, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: b0, labels: {nvidia.com/gpu.clique: b}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b0-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: b0
  pool: {name: b0, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b0-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: b0
  pool: {name: b0, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: b1, labels: {nvidia.com/gpu.clique: b}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: b1
  pool: {name: b1, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b1-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: b1
  pool: {name: b1, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: b2, labels: {nvidia.com/gpu.clique: b}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b2-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: b2
  pool: {name: b2, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b2-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: b2
  pool: {name: b2, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: b3, labels: {nvidia.com/gpu.clique: b}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b3-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: b3
  pool: {name: b3, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b3-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: b3
  pool: {name: b3, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: b4, labels: {nvidia.com/gpu.clique: b}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b4-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: b4
  pool: {name: b4, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b4-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: b4
  pool: {name: b4, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c0, labels: {nvidia.com/gpu.clique: c}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c0-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c0
  pool: {name: c0, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c0-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c0
  pool: {name: c0, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c1, labels: {nvidia.com/gpu.clique: c}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c1
  pool: {name: c1, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c1-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c1
  pool: {name: c1, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c2, labels: {nvidia.com/gpu.clique: c}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c2
  pool: {name: c2, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c2-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c2
  pool: {name: c2, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata: {name: c3, labels: {nvidia.com/gpu.clique: c}}
status:
  allocatable: {cpu: 144, memory: 960Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c3-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: c3
  pool: {name: c3, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: c3-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: c3
  pool: {name: c3, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
