# One GPU, offered whole and in halves that draw on the same counters. Once a half is taken, the
# whole is not to be had. Try: claimant simulate -f examples/partitions.yaml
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
metadata: {name: node-a-counters}
spec:
  driver: gpu.example.com
  nodeName: node-a
  pool: {name: node-a, generation: 1, resourceSliceCount: 2}
  sharedCounters:
    - name: gpu-0
      counters: {memory: {value: 80Gi}, left: {value: 1}, right: {value: 1}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node-a-gpus}
spec:
  driver: gpu.example.com
  nodeName: node-a
  pool: {name: node-a, generation: 1, resourceSliceCount: 2}
  devices:
    - name: gpu-0
      attributes: {size: {string: whole}}
      consumesCounters:
        - counterSet: gpu-0
          counters: {memory: {value: 80Gi}, left: {value: 1}, right: {value: 1}}
    - name: gpu-0-left
      attributes: {size: {string: half}}
      consumesCounters:
        - counterSet: gpu-0
          counters: {memory: {value: 40Gi}, left: {value: 1}}
    - name: gpu-0-right
      attributes: {size: {string: half}}
      consumesCounters:
        - counterSet: gpu-0
          counters: {memory: {value: 40Gi}, right: {value: 1}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: half}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel: {expression: 'device.attributes["gpu.example.com"].size == "half"'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: whole}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel: {expression: 'device.attributes["gpu.example.com"].size == "whole"'}
---
apiVersion: v1
kind: Pod
metadata: {name: tuner}
spec:
  nodeName: node-a
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: half}
  containers:
    - name: main
      image: busybox
      resources:
        claims: [{name: gpu}]
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  nodeName: node-a
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: whole}
  containers:
    - name: main
      image: busybox
      resources:
        claims: [{name: gpu}]
