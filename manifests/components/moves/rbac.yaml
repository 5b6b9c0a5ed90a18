# Evicting the pods that move, within their budgets, and knowing whether their workloads will make them again.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-moves
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimant-moves
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: claimant-moves}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
