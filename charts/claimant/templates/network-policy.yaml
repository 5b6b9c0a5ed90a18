{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: claimant
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ include "claimant.labels" $ }}
spec:
  podSelector:
    matchLabels: {{ include "claimant.selector" $ }}
  policyTypes: [Ingress]
  ingress:
    # The standby passes calls on to the leader.
    - from:
        - podSelector:
            matchLabels: {{ include "claimant.selector" $ }}
    - ports: [{port: metrics}]
      from: {{ toJson (.metricsFrom | default list) }}
    {{- if $.Values.guard.enabled }}
    - ports: [{port: guard}]
      from: {{ toJson (.apiServerFrom | default list) }}
    {{- end }}
    {{- if $.Values.schedulerApi.enabled }}
    - ports: [{port: api}]
      from: {{ toJson (.schedulersFrom | default list) }}
    {{- end }}
{{- end }}
{{- end }}
