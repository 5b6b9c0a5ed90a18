{{- if (.Values.kueue).enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-kueue
  labels: {{ include "claimant.labels" . }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, resourceflavors]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, workloads/status]
    verbs: [patch]
---
{{ include "claimant.binding" (dict "kind" "ClusterRole" "name" "claimant-kueue" "root" .) }}
{{- end }}
