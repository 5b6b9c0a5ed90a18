apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimant
  namespace: claimant-system
spec:
  replicas: 2
  # The standby is ready too, so an update can always keep two replicas serving.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: claimant}
  template:
    metadata:
      labels: {app.kubernetes.io/name: claimant}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: claimant
      priorityClassName: claimant
      nodeSelector: {kubernetes.io/os: linux}
      # Only a preference: one node must be enough to run, update and drain.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: claimant}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: claimant
          image: claimant:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --listen=$(BIND_ADDRESS):8080
            - --guard-listen=$(BIND_ADDRESS):8443
          env:
            # Every address, IPv4 and IPv6.
            - {name: BIND_ADDRESS, value: "[::]"}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: guard, containerPort: 8443}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          # No memory limit: one that a growing cluster outran would take the guard down.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
