{{- if (.Values.dashboards).enabled }}
{{- $own := .Values.dashboards }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "far.name" . }}-dashboards
  namespace: {{ $own.namespace | default .Release.Namespace | quote }}
  labels: {{ toJson $own.labels }}
  annotations: {{ toJson $own.annotations }}
data:
  {{- /* Grafana's sidecar puts the files of every ConfigMap in one folder. */}}
  {{- range $path, $_ := .Files.Glob "grafana/*.json" }}
  far-{{ base $path }}: {{ $.Files.Get $path | quote }}
  {{- end }}
{{- end }}
