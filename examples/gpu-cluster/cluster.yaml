# Two nodes with GPUs, of which one is faulty and one is taken.
apiVersion: v1
kind: Node
metadata: {name: node-a}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: node-b}
status:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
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
      attributes:
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
      capacity:
        memory: {value: 80Gi}
    - name: gpu-1
      attributes:
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
      capacity:
        memory: {value: 80Gi}
    - name: gpu-2
      attributes:
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
      capacity:
        memory: {value: 80Gi}
    - name: gpu-3
      attributes:
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
      capacity:
        memory: {value: 80Gi}
      taints:
        - {key: gpu.example.com/ecc-errors, effect: NoSchedule}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node-b-gpus}
spec:
  driver: gpu.example.com
  nodeName: node-b
  pool: {name: node-b, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes:
        model: {string: l4}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
      capacity:
        memory: {value: 24Gi}
    - name: gpu-1
      attributes:
        model: {string: l4}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
      capacity:
        memory: {value: 24Gi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: notebook-gpu, namespace: research}
spec:
  devices:
    requests:
      - name: gpu
        exactly: {deviceClassName: gpu.example.com}
status:
  allocation:
    devices:
      results:
        - {request: gpu, driver: gpu.example.com, pool: node-a, device: gpu-0}
    nodeSelector:
      nodeSelectorTerms:
        - matchFields: [{key: metadata.name, operator: In, values: [node-a]}]
  reservedFor:
    - {resource: pods, name: notebook}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: research}
spec:
  nodeName: node-a
  resourceClaims:
    - {name: gpu, resourceClaimName: notebook-gpu}
  containers:
    - name: main
      image: busybox
      resources:
        requests: {cpu: 4, memory: 32Gi}
        claims: [{name: gpu}]
status: {phase: Running}
