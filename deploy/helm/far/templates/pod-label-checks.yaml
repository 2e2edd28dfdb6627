{{- /* Refuses a labelled pod that would otherwise wait for ever, or run without far memory. */}}
{{- if and (.Values.podLabel).enabled (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $name := printf "%s-pod-label" (include "far.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "far.labels" (list . "far-pod-label") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "far.newPods" . | nindent 4 }}
    objectSelector:
      matchExpressions:
        - {key: far-memory, operator: Exists}
        - {key: far-memory, operator: NotIn, values: [disabled]}
  variables:
    {{- include "far.chosenContainers" . | nindent 4 }}
    - name: unknown
      expression: >-
        variables.chosen.filter(name, name == 'far-library' ||
          !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.name == name))
  validations:
    - expression: object.metadata.labels['far-memory'] == 'enabled'
      message: the label far-memory takes "enabled" or "disabled"
    - expression: request.namespace in {{ toJson (.Values.clientNamespaces | default list) }}
      messageExpression: >-
        'the namespace ' + request.namespace + ' may not use far memory; add it to clientNamespaces
        of the Helm release {{ .Release.Name }} in {{ .Release.Namespace }}, or remove the label far-memory'
    - expression: object.spec.?initContainers.orValue([]).exists(c, c.name == 'far-library')
      message: >-
        the label far-memory needs a MutatingAdmissionPolicy, which is not in force here; on Kubernetes
        1.36 or later, upgrade the Helm release {{ .Release.Name }}, or else write the pod as far's
        examples/pod-by-hand.yaml does, without the label
    - expression: size(variables.unknown) == 0
      messageExpression: >-
        'the annotation far-memory/containers names "' + variables.unknown.join('", "') +
        '", but the pod has no such container of its own'
    - expression: >-
        object.spec.?volumes.orValue([]).all(v,
          (v.name != 'far-library' || has(v.emptyDir)) &&
          (v.name != 'far-socket' || has(v.persistentVolumeClaim) || has(v.hostPath)))
      message: the label far-memory needs the volume names far-library and far-socket; rename the pod's own
    {{- range $key, $value := .Values.fard.nodeSelector }}
    - expression: object.spec.?nodeSelector[?{{ toJson $key }}].orValue('') == {{ toString $value | toJson }}
      message: {{ printf "fard runs only on machines with %s=%v, which the pod's nodeSelector rules out" $key $value | quote }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "far.labels" (list . "far-pod-label") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
