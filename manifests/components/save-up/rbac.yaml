# What saving up reads, and what backfill needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-save-up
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimant-save-up
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: claimant-save-up}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
