{{- if or (.Values.podWebhooks).enabled (.Values.preemption).enabled (.Values.saveUp).after }}
{{- /* After the rest is deleted, so that no pod is gated and no placeholder made behind its back. It therefore brings its own rights. */}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: claimant-release
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
  annotations: {{ $first }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-release
  labels: {{ include "claimant.labels" . }}
  annotations: {{ $first }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  {{- if (.Values.provisioning).class }}
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, deletecollection]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, deletecollection]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [deletecollection]
  {{- end }}
  {{- if (.Values.kueue).enabled }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimant-release
  labels: {{ include "claimant.labels" . }}
  annotations: {{ $first }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: claimant-release}
subjects:
  - {kind: ServiceAccount, name: claimant-release, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claimant-release
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
  annotations: {{ $first }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: claimant-release
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
  annotations: {{ $first }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: claimant-release}
subjects:
  - {kind: ServiceAccount, name: claimant-release, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: claimant-release
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
  annotations: {{ toJson $hook }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "claimant-release") (.Values.podLabels | default dict) | toJson }}
    spec:
      serviceAccountName: claimant-release
      restartPolicy: Never
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "imagePullSecrets" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: release
          image: {{ include "claimant.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [release, {{ printf "--controller-namespace=%s" .Release.Namespace | quote }}]
          env: {{ toJson (.Values.extraEnv | default list) }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
