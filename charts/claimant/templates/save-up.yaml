{{- if (.Values.saveUp).after }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-save-up
  labels: {{ include "claimant.labels" . }}
rules:
  # To stop a borrower that outstays its loan. Without this, nothing is lent.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]
---
{{ include "claimant.binding" (dict "kind" "ClusterRole" "name" "claimant-save-up" "root" .) }}
{{- end }}
