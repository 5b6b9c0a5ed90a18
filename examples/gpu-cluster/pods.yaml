# Pods that want those GPUs. Try: claimant simulate -f examples/gpu-cluster
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: any-gpu, namespace: ml}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          firstAvailable:
            - name: small
              deviceClassName: gpu.example.com
              selectors:
                - cel: {expression: 'device.attributes["gpu.example.com"].model == "l4"'}
            - {name: any, deviceClassName: gpu.example.com}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: close-pair, namespace: ml}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.example.com
            count: 2
            capacity:
              requests: {memory: 80Gi}
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata: {name: inference, namespace: ml}
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: any-gpu}
  containers:
    - name: main
      image: busybox
      resources:
        requests: {cpu: 2, memory: 16Gi}
        claims: [{name: gpu}]
---
apiVersion: v1
kind: Pod
metadata: {name: trainer, namespace: ml}
spec:
  nodeName: node-a
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: close-pair}
  containers:
    - name: main
      image: busybox
      resources:
        requests: {cpu: 16, memory: 128Gi}
        claims: [{name: gpu}]
