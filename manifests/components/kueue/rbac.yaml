# Answering as an AdmissionCheck, and deactivating and waking Workloads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-kueue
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimant-kueue
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: claimant-kueue}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
