{{- $name := include "far.name" . }}
{{- $labels := include "far.labels" (list . "fard") }}
{{- $own := .Values.fard }}
{{- $devices := ternary (deepCopy .Values.rdma.resources) dict .Values.rdma.enabled }}
{{- if $own.userfaultfdResource }}
{{- $_ := set $devices $own.userfaultfdResource 1 }}
{{- end }}
{{- /* Only a fard that sees the machine's processes can tell which pod one is in. */}}
{{- $podLogs := and (not $own.userfaultfdResource) $own.podLogs }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-fard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{- include "far.checkedFormats" (list . "DaemonSet") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "far.podLabels" (list . $labels) | nindent 6 }}
  updateStrategy:
    type: {{ $own.updateStrategy }}
  template:
    metadata: {{- include "far.podMetadata" (list . $labels) | nindent 6 }}
    spec:
      {{- include "far.pod" (list . $own) | nindent 6 }}
      {{- if not $own.userfaultfdResource }}
      # For runahead, and to tell a pod on the host's network from the host. It adds little to a
      # privileged container, but would let SYS_PTRACE reach every process.
      hostPID: true
      {{- end }}
      containers:
        - name: fard
          {{- include "far.container" . | nindent 10 }}
          # Were fard the first process, its crash would end the container, and so its keeper.
          command:
            - bash
            - -c
            - |
              trap 'kill $!; wait $!; exit' TERM
              while :; do
                "$0" "$@" &
                wait $!
                status=$?
                [ $status -gt 128 ] || exit $status
                sleep 0.5
              done
            - fard
          args:
            - --socket=/run/far/fard.sock
            - --state-dir=/run/far-state/tables
            - --memnode={{ $name }}-memnode.{{ .Release.Namespace }}.svc:{{ .Values.memnode.port }}
            - --replicas={{ .Values.replicas }}
            - --metrics=[$(POD_IP)]:{{ $own.metricsPort }}
            # Even without podLabel, since pods that got the label earlier return through it.
            - --pod-socket
            {{- if $podLogs }}
            - --pod-logs=/var/log/pods
            {{- end }}
            {{- if .Values.tls.nodeSecret }}
            - --tls=/etc/far/host
            {{- end }}
            {{- if .Values.shareKeySecret }}
            - --share-key=/etc/far/share/share.key
            {{- end }}
            {{- if and .Values.encrypt .Values.noEncrypt }}
            {{- fail "encrypt and noEncrypt ask for the opposite; set one of the two" }}
            {{- else if .Values.encrypt }}
            - --encrypt
            {{- else if .Values.noEncrypt }}
            - --no-encrypt
            {{- end }}
            {{- if $own.userfaultfdResource }}
            # It needs hostPID, and more capabilities.
            - --runahead=off
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $own.metricsPort }}
          resources: {{ merge (dict "limits" $devices) $own.resources | toJson }}
          securityContext:
            runAsUser: 0
            runAsGroup: {{ int64 .Values.socketGroup }}
            readOnlyRootFilesystem: true
            {{- if $own.userfaultfdResource }}
            allowPrivilegeEscalation: false
            seccompProfile: {{ toJson .Values.seccompProfile }}
            capabilities:
              drop: [ALL]
              # For fork events, for priority on a busy machine, and to register memory with a card.
              add: [SYS_PTRACE, SYS_NICE{{ if .Values.rdma.enabled }}, IPC_LOCK{{ end }}]
            {{- else }}
            privileged: true
            {{- end }}
          volumeMounts:
            - name: socket
              mountPath: /run/far
            - name: state
              mountPath: /run/far-state
            {{- if $podLogs }}
            - name: pod-logs
              mountPath: /var/log/pods
              readOnly: true
            {{- end }}
            {{- if .Values.tls.nodeSecret }}
            - name: tls
              mountPath: /etc/far/host
              readOnly: true
            {{- end }}
            {{- if .Values.shareKeySecret }}
            - name: share-key
              mountPath: /etc/far/share
              readOnly: true
            {{- end }}
      volumes:
        - name: socket
          hostPath:
            path: /run/far
            type: DirectoryOrCreate
        # On the machine's tmpfs, to outlive this pod, and outside the folder that other pods mount.
        - name: state
          hostPath:
            path: /run/far-state
            type: DirectoryOrCreate
        {{- with $podLogs }}
        - name: pod-logs
          hostPath:
            path: {{ quote . }}
            type: DirectoryOrCreate
        {{- end }}
        {{- with .Values.shareKeySecret }}
        - name: share-key
          secret:
            secretName: {{ quote . }}
            defaultMode: 0400
        {{- end }}
        {{- with .Values.tls.hostSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 0400
        {{- end }}
        {{- with .Values.tls.hostFolder }}
        - name: tls
          hostPath:
            path: {{ quote . }}
            type: Directory
        {{- end }}
