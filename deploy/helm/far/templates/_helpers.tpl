{{/* Short enough that a StatefulSet's revision label, which adds to it, stays valid. */}}
{{- define "far.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "far.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "far.labels" -}}
app.kubernetes.io/name: {{ index . 1 }}
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
{{- end }}

{{/* Takes a value's name and its size, and gives whole MiB. */}}
{{- define "far.mebibytes" -}}
{{- $size := index . 1 | toString | lower | nospace }}
{{- if not (regexMatch `^[0-9]{1,7}(\.[0-9]+)?[mgt]i?b?$` $size) }}
{{- fail (printf "%s: %q is not a size; write one like 512Mi or 16Gi" (index . 0) $size) }}
{{- end }}
{{- $unit := get (dict "m" 1 "g" 1024 "t" 1048576) (regexFind "[mgt]" $size) }}
{{- mulf (regexFind "^[0-9.]+" $size) $unit | int64 }}
{{- end }}

{{/* What both pods share. Takes the root context and the component's values. */}}
{{- define "far.pod" -}}
{{- $all := (index . 0).Values }}
{{- $own := index . 1 -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson $all.image.pullSecrets }}
priorityClassName: {{ quote $own.priorityClassName }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
{{- if and $all.rdma.enabled $all.rdma.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- end }}

{{/* Takes the root context and a component's labels. */}}
{{- define "far.podMetadata" -}}
{{- $rdma := (index . 0).Values.rdma -}}
labels: {{- include "far.podLabels" . | nindent 2 }}
{{- if and $rdma.enabled $rdma.podAnnotations }}
annotations: {{ toJson $rdma.podAnnotations }}
{{- end }}
{{- end }}

{{/* What both containers share. It ends in env, to which a container may add. */}}
{{- define "far.container" -}}
image: {{ include "far.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
# fard answers only once it has recovered its state, which may be large.
startupProbe:
  httpGet:
    path: /healthz
    port: metrics
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 300
readinessProbe:
  httpGet:
    path: /readyz
    port: metrics
  periodSeconds: 5
  timeoutSeconds: 5
# Patient, because a restart costs a node all its pages, and fard its keeper.
livenessProbe:
  httpGet:
    path: /healthz
    port: metrics
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
env:
  - name: POD_IP
    valueFrom:
      fieldRef:
        fieldPath: status.podIP
{{- end }}

{{/* The API version for the label's MutatingAdmissionPolicy, or nothing if there is to be none. */}}
{{- define "far.mutationVersion" -}}
{{- if not (.Values.podLabel).enabled }}
{{- else if semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- end }}
{{- end }}

{{/* What the label's two policies share. A pod's containers cannot change later. */}}
{{- define "far.newPods" -}}
resourceRules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE]
{{- end }}

{{- define "far.chosenContainers" -}}
- name: chosen
  expression: >-
    object.metadata.?annotations[?'far-memory/containers'].hasValue()
      ? string(object.metadata.annotations['far-memory/containers']).split(',').map(name, name.trim())
      : object.spec.containers.map(c, string(c.name))
{{- end }}
