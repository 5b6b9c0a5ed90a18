{{/* Names do not depend on the release: claimant looks its objects up by name, and a cluster has one. */}}
{{- define "claimant.labels" -}}
{app.kubernetes.io/name: claimant}
{{- end }}

{{/* Binds the role of kind .kind and name .name to the ServiceAccount in .namespace. */}}
{{- define "claimant.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- if eq .kind "Role" }}
  namespace: {{ .namespace | quote }}
  {{- end }}
  labels: {{ include "claimant.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: claimant, namespace: {{ .namespace | quote }}}
{{- end }}
