{{- if (.Values.alerts).enabled }}
{{- $rules := .Files.Get "prometheus/alerts.yml" | fromYaml }}
{{- with $page := .Values.alerts.runbookUrl }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (print $page (regexFind "#.*" .annotations.runbook_url)) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "far.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.alerts.labels }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
