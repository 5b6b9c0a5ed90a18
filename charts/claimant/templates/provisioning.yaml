{{- if (.Values.provisioning).class }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-provisioning
  labels: {{ include "claimant.labels" . }}
rules:
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, create, deletecollection]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, create, deletecollection]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [deletecollection]
---
{{ include "claimant.binding" (dict "kind" "ClusterRole" "name" "claimant-provisioning" "root" .) }}
{{- end }}
