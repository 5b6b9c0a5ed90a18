{{- if .Values.schedulerApi.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: claimant-api
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
spec:
  selector: {{ include "claimant.selector" . }}
  ports:
    - {name: api, port: 443, targetPort: api}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: claimant-config
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
data:
  config.yaml: |
    {{- toYaml .Values.schedulerApi.config | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-scheduler-api
  labels: {{ include "claimant.labels" . }}
rules:
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
---
{{ include "claimant.binding" (dict "kind" "ClusterRole" "name" "claimant-scheduler-api" "root" .) }}
{{- end }}
