{{/* Names do not depend on the release: claimant looks its objects up by name, and a cluster has one. */}}
{{- define "claimant.selector" -}}
{app.kubernetes.io/name: claimant}
{{- end }}

{{- define "claimant.labels" -}}
{{ toJson (dict
  "app.kubernetes.io/name" "claimant"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_")) }}
{{- end }}

{{/* The labels above, and the user's in .more, which cannot replace them. */}}
{{- define "claimant.labelsWith" -}}
{{ merge (include "claimant.labels" .root | fromJson) (.more | default dict) | toJson }}
{{- end }}

{{/* Binds the role of kind .kind and name .name to the ServiceAccount. */}}
{{- define "claimant.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- if eq .kind "Role" }}
  namespace: {{ .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{ include "claimant.labels" .root }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- define "claimant.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
