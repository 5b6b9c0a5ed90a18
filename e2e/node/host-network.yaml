apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimant
  namespace: claimant-system
spec:
  template:
    spec:
      hostNetwork: true
      containers:
        - name: claimant
          env:
            - {name: BIND_ADDRESS, value: 127.0.0.1}
            - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
          livenessProbe:
            httpGet: {host: 127.0.0.1}
          readinessProbe:
            httpGet: {host: 127.0.0.1}
