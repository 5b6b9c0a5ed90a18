{{- $guard := .Values.guard }}
{{- $api := .Values.schedulerApi }}
{{- $supplied := and $guard.enabled $guard.certificateSecret }}
{{- if not (or $guard.enabled .Values.serveNodes) }}
{{- fail "guard.enabled=false needs serveNodes: without the guard, claimant and kube-scheduler must not share nodes" }}
{{- end }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if and $api.enabled $api.config }}
{{- /* The file is read at start, so a change has to replace the pods. */}}
{{- $_ := set $annotations "checksum/config" (toYaml $api.config | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimant
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ include "claimant.labels" . }}
  template:
    metadata:
      labels: {{ include "claimant.labels" . }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: claimant
      priorityClassName: claimant
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{ include "claimant.labels" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: claimant
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen=$(BIND_ADDRESS):8080
            {{- if $guard.enabled }}
            - --guard-listen=$(BIND_ADDRESS):8443
            {{- end }}
            {{- if $supplied }}
            - --guard-cert-dir=/etc/claimant/guard
            {{- end }}
            {{- with .Values.serveNodes }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- if $api.enabled }}
            - --api-listen=$(BIND_ADDRESS):8444
            - --api-cert-dir=/etc/claimant/api
            - --api-client-ca=/etc/claimant/api/ca.crt
            - --config=/etc/claimant/config/config.yaml
            {{- if $api.anonymousReads }}
            - --api-anonymous-reads
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: BIND_ADDRESS, value: {{ quote .Values.bindAddress }}}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if $guard.enabled }}
            - {name: guard, containerPort: 8443}
            {{- end }}
            {{- if $api.enabled }}
            - {name: api, containerPort: 8444}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $supplied $api.enabled }}
          volumeMounts:
            {{- if $supplied }}
            - {name: guard, mountPath: /etc/claimant/guard, readOnly: true}
            {{- end }}
            {{- if $api.enabled }}
            - {name: api, mountPath: /etc/claimant/api, readOnly: true}
            - {name: config, mountPath: /etc/claimant/config, readOnly: true}
            {{- end }}
      volumes:
        {{- if $supplied }}
        - {name: guard, secret: {secretName: {{ quote $guard.certificateSecret }}}}
        {{- end }}
        {{- if $api.enabled }}
        - {name: api, secret: {secretName: {{ quote $api.certificateSecret }}}}
        - {name: config, configMap: {name: claimant-config}}
        {{- end }}
      {{- end }}
