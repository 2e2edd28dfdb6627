{{- if .Values.networkPolicy.enabled }}
{{- range $component := list "fard" "far-memnode" }}
{{- $labels := include "far.labels" (list $ $component) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "far.name" $ }}-{{ trimPrefix "far-" $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $component "far-memnode" }}
    # On every port, because a node picks its data port when it starts.
    - from:
        - podSelector:
            matchLabels: {{- include "far.labels" (list $ "fard") | nindent 14 }}
    {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with $.Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports:
        - port: metrics
    {{- end }}
{{- end }}
{{- end }}
