{{/* The Formats table of docs/operations.md, in its order. It must be valid as a label's value. */}}
{{- define "far.formats" -}}
state-9_keeper-2_shim-9_cc-1_wire-4_grpc-far.v1_backing-1
{{- end }}

{{/*
For a selector and its pods. Takes the root context and a component's labels. A selector cannot
change, so the API server refuses other formats where Helm looks nothing up, as in a rollback.
*/}}
{{- define "far.podLabels" -}}
{{ index . 1 }}
far-memory/formats: {{ include "far.formats" (index . 0) }}
{{- end }}

{{/*
A workload's annotations. Takes the root context and the workload's kind. It stops an upgrade from
other formats. No value overrides that, since a reused value would also let the next one through.
*/}}
{{- define "far.checkedFormats" -}}
{{- $root := index . 0 }}
{{- $kind := index . 1 }}
{{- $namespace := $root.Release.Namespace }}
{{- $fard := printf "%s-fard" (include "far.name" $root) }}
{{- $nodes := printf "%s-memnode" (include "far.name" $root) }}
{{- $name := ternary $fard $nodes (eq $kind "DaemonSet") }}
{{- $ours := include "far.formats" $root }}
{{- with lookup "apps/v1" $kind $namespace $name }}
{{- $theirs := dig "metadata" "annotations" "far-memory/formats" "unrecorded" . }}
{{- if ne $theirs $ours }}
{{- fail (join "\n" (list
  (printf "%s %s has other formats (%s) than this chart (%s), so replacing its pods would kill the programs that use far. Nothing was changed. To upgrade:" $kind $name $theirs $ours)
  "1. End those programs, until `far status` shows no job in any fard pod."
  (printf "2. kubectl delete -n %s --cascade=foreground --ignore-not-found daemonset/%s statefulset/%s" $namespace $fard $nodes)
  "3. Run this command again, and start the programs with the new libfar.so."
)) }}
{{- end }}
{{- end -}}
far-memory/formats: {{ $ours }}
{{- end }}
