apiVersion: v1
kind: ServiceAccount
metadata:
  name: claimant
  namespace: claimant-system
---
# Serving pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, create, update, patch, delete]
  # From Kubernetes 1.36, writing an allocation or a reservation also needs `binding`.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update, patch]
  # Only Kubernetes 1.31 has these.
  - apiGroups: [resource.k8s.io]
    resources: [podschedulingcontexts]
    verbs: [list, watch, create, patch, delete]
  # Kubernetes 1.36 and later can have these.
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: claimant}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
---
# Leader election. RBAC cannot limit `create` to a name. The webhooks apply only while this is granted.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claimant
  namespace: claimant-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [claimant]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: claimant
  namespace: claimant-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: claimant}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
---
# The guard fills in its own webhook configurations, and deletes them when its Namespace is deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-guard
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [claimant]
    verbs: [get, watch, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [claimant-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: claimant-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: claimant-guard}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
---
# The guard's certificate authority.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claimant-guard
  namespace: claimant-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [claimant-ca]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: claimant-guard
  namespace: claimant-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: claimant-guard}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: claimant-system}
