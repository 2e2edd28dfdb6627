{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "far.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  # Makes the jobs "fard" and "far-memnode".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote .Release.Name }}
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [fard, far-memnode]
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      # A job's series name the pod that it is in, and not fard's.
      honorLabels: true
      interval: {{ .Values.podMonitor.interval }}
{{- end }}
