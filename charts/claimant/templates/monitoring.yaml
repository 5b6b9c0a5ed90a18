{{- if (.Values.podMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: claimant
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labelsWith" (dict "root" . "more" .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{ include "claimant.selector" . }}
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.podMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: claimant
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labelsWith" (dict "root" . "more" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
