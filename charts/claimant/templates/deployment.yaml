{{- $guard := .Values.guard }}
{{- $api := .Values.schedulerApi }}
{{- $podWebhooks := .Values.podWebhooks | default dict }}
{{- $preempts := (.Values.preemption).enabled }}
{{- $saveUp := .Values.saveUp | default dict }}
{{- $supplied := and $guard.enabled $guard.certificateSecret }}
{{- if not (or $guard.enabled .Values.serveNodes (has "--sole-allocator" .Values.extraArgs)) }}
{{- fail "guard.enabled=false needs serveNodes: without the guard, claimant and kube-scheduler must not share nodes" }}
{{- end }}
{{- if and $podWebhooks.enabled (not $guard.enabled) }}
{{- fail "podWebhooks.enabled=true needs guard.enabled=true: the guard serves those webhooks" }}
{{- end }}
{{- if and (.Values.provisioning).class (not $podWebhooks.enabled) }}
{{- fail "provisioning.class needs podWebhooks.enabled=true: only gated groups ask for nodes" }}
{{- end }}
{{- if and (.Values.kueue).enabled (not $podWebhooks.enabled) }}
{{- fail "kueue.enabled=true needs podWebhooks.enabled=true: they lead a Workload's pods to their places" }}
{{- end }}
{{- if and (.Values.moves).enabled (not $podWebhooks.enabled) }}
{{- fail "moves.enabled=true needs podWebhooks.enabled=true: they lead a moved pod's successor to its place" }}
{{- end }}
{{- if and $preempts (not $guard.enabled) }}
{{- fail "preemption.enabled=true needs guard.enabled=true: the guard keeps what victims free from other allocators" }}
{{- end }}
{{- $metricsPort := .Values.metricsPort | default 8080 }}
{{- $guardPort := $guard.port | default 8443 }}
{{- $apiPort := $api.port | default 8444 }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if eq (get $annotations "prometheus.io/port") "8080" }}
{{- $_ := set $annotations "prometheus.io/port" (toString $metricsPort) }}
{{- end }}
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
    {{- if .Values.hostNetwork }}
    {{- /* One more replica would need one more node. */}}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{ include "claimant.selector" . }}
  template:
    metadata:
      labels: {{ include "claimant.labelsWith" (dict "root" . "more" .Values.podLabels) }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: claimant
      priorityClassName: {{ .Values.priorityClassName | default "claimant" | quote }}
      {{- range $key, $value := pick .Values "hostNetwork" "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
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
            matchLabels: {{ include "claimant.selector" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if and (lt (min $metricsPort $guardPort $apiPort) 1024) (not .Values.hostNetwork) }}
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
        {{- end }}
      containers:
        - name: claimant
          image: {{ include "claimant.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen=$(BIND_ADDRESS):{{ $metricsPort }}
            {{- if $guard.enabled }}
            - --guard-listen=$(BIND_ADDRESS):{{ $guardPort }}
            {{- end }}
            {{- if and $guard.enabled (eq ($guard.onFailure | default "block") "allow") }}
            - --guard-on-failure=allow
            {{- end }}
            {{- if $supplied }}
            - --guard-cert-dir=/etc/claimant/guard
            {{- end }}
            {{- with .Values.serveNodes }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- if $api.enabled }}
            - --api-listen=$(BIND_ADDRESS):{{ $apiPort }}
            - --api-cert-dir=/etc/claimant/api
            - --api-client-ca=/etc/claimant/api/ca.crt
            - --config=/etc/claimant/config/config.yaml
            {{- if $api.anonymousReads }}
            - --api-anonymous-reads
            {{- end }}
            {{- end }}
            {{- $resources := join "," .Values.extendedResources }}
            {{- if and (hasKey .Values "extendedResources") (ne $resources "nvidia.com/gpu,amd.com/gpu") }}
            - {{ printf "--extended-resources=%s" $resources | quote }}
            {{- end }}
            {{- if $podWebhooks.enabled }}
            - --pod-webhooks
            {{- $schedulers := join "," $podWebhooks.draSchedulers }}
            {{- if and (hasKey $podWebhooks "draSchedulers") (ne $schedulers "default-scheduler") }}
            - {{ printf "--dra-schedulers=%s" $schedulers | quote }}
            {{- end }}
            {{- end }}
            {{- with (.Values.provisioning).class }}
            - {{ printf "--provisioning-class=%s" . | quote }}
            {{- end }}
            {{- if (.Values.kueue).enabled }}
            - --kueue
            {{- end }}
            {{- if $preempts }}
            - --preemption
            {{- end }}
            {{- if (.Values.moves).enabled }}
            - --moves
            {{- end }}
            {{- if or $preempts (.Values.moves).enabled }}
            {{- with (.Values.preemption).minRunTime }}
            - --min-run-time={{ . }}
            {{- end }}
            {{- end }}
            {{- if $saveUp.after }}
            - --save-up-after={{ $saveUp.after }}
            {{- if ne ($saveUp.timeout | default "30m") "30m" }}
            - --save-up-timeout={{ $saveUp.timeout }}
            {{- end }}
            {{- if and (hasKey $saveUp "limit") (ne (int $saveUp.limit) 16) }}
            - --save-up-limit={{ int $saveUp.limit }}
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
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $metricsPort }}}
            {{- if $guard.enabled }}
            - {name: guard, containerPort: {{ $guardPort }}}
            {{- end }}
            {{- if $api.enabled }}
            - {name: api, containerPort: {{ $apiPort }}}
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
