apiVersion: v1
kind: Service
metadata:
  name: claimant-api
  namespace: claimant-system
spec:
  selector: {app.kubernetes.io/name: claimant}
  ports:
    - {name: api, port: 443, targetPort: api}
---
# Node scoring, read at start.
apiVersion: v1
kind: ConfigMap
metadata:
  name: claimant-config
  namespace: claimant-system
data:
  config.yaml: |
    {}
