{{- /* Pod Security forbids hostPath below "privileged", but allows a claim at every level. */}}
{{- range $namespace := uniq .Values.clientNamespaces }}
{{- $volume := printf "%s-socket-%s" (include "far.name" $) $namespace }}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
  labels: {{- include "far.labels" (list $ "far-socket") | nindent 4 }}
spec:
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  capacity:
    storage: 1Mi
  persistentVolumeReclaimPolicy: Retain
  claimRef:
    namespace: {{ quote $namespace }}
    name: far-socket
  hostPath:
    path: /run/far
    type: Directory
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: far-socket
  namespace: {{ quote $namespace }}
  labels: {{- include "far.labels" (list $ "far-socket") | nindent 4 }}
spec:
  storageClassName: ""
  volumeName: {{ $volume }}
  accessModes: [ReadOnlyMany]
  resources:
    requests:
      storage: 1Mi
{{- end }}
