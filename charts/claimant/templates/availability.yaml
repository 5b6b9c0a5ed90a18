{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: claimant
  labels: {{ include "claimant.labels" . }}
description: Above every workload, since pods with devices wait while claimant is down.
value: 1000000000
---
{{- end }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: claimant
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "claimant.labels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "claimant.selector" . }}
