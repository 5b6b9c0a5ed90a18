# ProvisioningRequests, and the templates and claims that they refer to. They are deleted by their label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-provisioning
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimant-provisioning
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: claimant-provisioning}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
