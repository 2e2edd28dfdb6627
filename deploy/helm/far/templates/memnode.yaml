{{- $name := printf "%s-memnode" (include "far.name" .) }}
{{- $labels := include "far.labels" (list . "far-memnode") }}
{{- $own := .Values.memnode }}
{{- $tls := .Values.tls }}
{{- if or $tls.nodeSecret $tls.hostSecret $tls.hostFolder }}
{{- if or (not $tls.nodeSecret) (eq (empty $tls.hostSecret) (empty $tls.hostFolder)) }}
{{- fail "tls: give tls.nodeSecret, and one of tls.hostSecret and tls.hostFolder" }}
{{- end }}
{{- else if not .Values.insecure }}
{{- fail "without TLS, whoever reaches a node can lease its memory; give tls.nodeSecret and tls.hostSecret, or if you trust the cluster's network, add --set insecure=true" }}
{{- end }}
{{- if lt (int $own.count) (int .Values.replicas) }}
{{- fail (printf "memnode.count: %v nodes cannot hold %v replicas of a page; add nodes, or lower replicas" $own.count .Values.replicas) }}
{{- end }}
{{- $capacity := include "far.mebibytes" (list "memnode.capacity" $own.capacity) | int64 }}
{{- /* The kernel charges the pod 8 bytes of page table for each page of 4 KiB. */}}
{{- $tables := div (add $capacity 511) 512 }}
{{- $offload := 0 }}
{{- with $own.offloadMemory }}
{{- $offload = include "far.mebibytes" (list "memnode.offloadMemory" .) | int64 }}
{{- end }}
{{- $memory := include "far.mebibytes" (list "memnode.overhead" $own.overhead) | add $capacity $tables $offload }}
{{- /* A day is the longest --drain-limit. */}}
{{- $drain := div (mul $capacity $own.drainSecondsPerGiB) 1024 | add 60 | min 86400 }}
{{- $needs := dict "memory" (printf "%dMi" $memory) }}
{{- $devices := ternary .Values.rdma.resources dict .Values.rdma.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # fard judges a node's health itself, and must still find one that is draining.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - name: control
      port: {{ $own.port }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  # A lone node's pages have nowhere to go.
  maxUnavailable: {{ ternary 1 0 (gt (int $own.count) 1) }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{- include "far.checkedFormats" (list . "StatefulSet") | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $own.count }}
  # Lets every host find a new node before the next one is told to drain.
  minReadySeconds: 45
  selector:
    matchLabels: {{- include "far.podLabels" (list . $labels) | nindent 6 }}
  template:
    metadata: {{- include "far.podMetadata" (list . $labels) | nindent 6 }}
    spec:
      {{- include "far.pod" (list . $own) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $drain 30 }}
      affinity:
        # Two replicas on one machine would be lost together.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $labels | nindent 18 }}
      # A page's replicas go to different zones, so the zones should lend equal amounts.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: far-memnode
          {{- include "far.container" . | nindent 10 }}
            # The API server copies this label from the machine. Where it does not, the variable is empty.
            - name: ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['topology.kubernetes.io/zone']
          command: [sh, -c, 'exec "$0" ${ZONE:+"--zone=$ZONE"} "$@"', far-memnode]
          args:
            - --listen=[$(POD_IP)]:{{ $own.port }}
            - --capacity={{ $capacity }}M
            - --drain-limit={{ $drain }}
            - --metrics=[$(POD_IP)]:{{ $own.metricsPort }}
            - {{ if $tls.nodeSecret }}--tls=/etc/far/node{{ else }}--insecure{{ end }}
            {{- if and .Values.rdma.enabled .Values.rdma.interface }}
            - {{ print "--data-address=" .Values.rdma.interface | quote }}
            {{- end }}
            {{- if $offload }}
            - --allow-offload
            - --offload-memory={{ $offload }}M
            {{- end }}
            {{- if $tls.hostSecret }}
            # One name stands for every machine, so only the node's own limit applies.
            - --max-host-sessions=65536
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: control
              containerPort: {{ $own.port }}
            - name: metrics
              containerPort: {{ $own.metricsPort }}
          # Within its request it is evicted last. A CPU limit would stall its hosts' programs.
          resources:
            requests: {{ merge (dict "cpu" $own.cpu) $needs | toJson }}
            limits: {{ merge dict $needs $devices | toJson }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {{ toJson .Values.seccompProfile }}
            runAsGroup: 65532
            {{- with compact (list (ternary "IPC_LOCK" "" $.Values.rdma.enabled) (and $own.realTime "SYS_NICE")) }}
            # Kubernetes gives an added capability only to root.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add: {{ toJson . }}
            {{- else }}
            runAsUser: 65532
            runAsNonRoot: true
            capabilities:
              drop: [ALL]
            {{- end }}
          {{- with $tls.nodeSecret }}
          volumeMounts:
            - name: tls
              mountPath: /etc/far/node
              readOnly: true
      securityContext:
        fsGroup: 65532
      volumes:
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
          {{- end }}
