{{- /* GKE gives a critical priority only to pods that a quota for it covers. This one limits nothing. */}}
{{- $critical := list }}
{{- range list .Values.fard.priorityClassName .Values.memnode.priorityClassName | uniq }}
{{- if has . (list "system-node-critical" "system-cluster-critical") }}
{{- $critical = append $critical . }}
{{- end }}
{{- end }}
{{- if $critical }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "far.name" . }}-critical-pods
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "far.labels" (list . "far-quota") | nindent 4 }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: {{ toJson $critical }}
{{- end }}
