{{- if .Values.guard.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: claimant
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
spec:
  selector: {{ include "claimant.selector" . }}
  ports:
    - {name: guard, port: 443, targetPort: guard}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: claimant
  labels: {{ include "claimant.labels" . }}
  annotations:
    # Keeps AKS from exempting namespaces.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: allocation.guard.claimant
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: {{ .Release.Namespace | quote }}, port: 443}
      url: null
  - name: reservation.guard.claimant
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: {{ .Release.Namespace | quote }}, port: 443}
      url: null
  - name: own-allocation.guard.claimant
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: {{ .Release.Namespace | quote }}, port: 443}
      url: null
  - name: probe.guard.claimant
    sideEffects: None
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: {{ .Release.Namespace | quote }}, port: 443}
      url: null
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: claimant
  labels: {{ include "claimant.labels" . }}
  annotations:
    # Keeps AKS from exempting namespaces.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: name.guard.claimant
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: claimant, namespace: {{ .Release.Namespace | quote }}, port: 443, path: /guard/name}
      url: null
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claimant-guard
  labels: {{ include "claimant.labels" . }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [claimant]
    verbs: [get, watch, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [get]
---
{{ include "claimant.binding" (dict "kind" "ClusterRole" "name" "claimant-guard" "root" .) }}
{{- if not .Values.guard.certificateSecret }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claimant-guard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [claimant-ca]
    verbs: [get]
---
{{ include "claimant.binding" (dict "kind" "Role" "name" "claimant-guard" "root" .) }}
{{- end }}
{{- end }}
