{{- /* Gives a labelled pod what examples/pod-by-hand.yaml spells out. Each step leaves alone what
is there already, so the policy may run twice, or on a copy of a pod that it has seen. */}}
{{- $version := include "far.mutationVersion" . }}
{{- if $version }}
{{- $name := printf "%s-pod-label" (include "far.name" .) }}
{{- $secrets := list }}
{{- range .Values.image.pullSecrets }}
{{- $secrets = append $secrets .name }}
{{- end }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "far.labels" (list . "far-pod-label") | nindent 4 }}
spec:
  failurePolicy: Fail
  # For a container that the pod names, but that a webhook adds later.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    {{- include "far.newPods" . | nindent 4 }}
    objectSelector:
      matchLabels:
        far-memory: enabled
  variables:
    {{- include "far.chosenContainers" . | nindent 4 }}
    - name: library
      expression: "'/opt/far-memory/libfar.so'"
    # FAR_JOB holds 255 bytes, of which a namespace and a container's name may take 128.
    - name: pod
      expression: >-
        size(object.metadata.?name.orValue('')) > 127
          ? object.metadata.name.substring(0, 127) : '$(FAR_POD_NAME)'
    - name: mounts
      expression: >-
        [dyn({'name': dyn('far-library'), 'mountPath': dyn('/opt/far-memory'), 'readOnly': dyn(true)}),
         dyn({'name': dyn('far-socket'), 'mountPath': dyn('/run/far'), 'readOnly': dyn(true),
              'subPath': dyn('fard.sock.pods/open')})]
    # An init container may run again, and must not then truncate a library that is mapped.
    # After a reboot, the kubelet starts fard's pod and the others at once.
    - name: script
      expression: >-
        'cp --remove-destination /usr/lib/libfar.so /opt/far-memory/ || exit;
        for second in `seq 300`; do [ -S /run/far/fard.sock ] && exit; sleep 1; done;
        echo "fard has not started on this machine; see its pod in {{ .Release.Namespace }}" >&2; exit 1'
  mutations:
    {{- range $list := list "containers" "initContainers" }}
    # A preload that the pod has comes second. If it is from a ConfigMap or a Secret, only the
    # kubelet can read it, so it gets another name.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?{{ $list }}.orValue([]).transformList(index, c, c.name in variables.chosen,
            JSONPatch{op: 'add', path: '/spec/{{ $list }}/' + string(index) + '/env',
              value: c.?env.orValue([]).map(e,
                e.name != 'LD_PRELOAD' || e.?value.orValue('').contains('libfar.so') ? dyn(e)
                : has(e.valueFrom) ? dyn({'name': dyn('FAR_OTHER_PRELOAD'), 'valueFrom': dyn(e.valueFrom)})
                : dyn({'name': 'LD_PRELOAD', 'value': variables.library +
                    (e.?value.orValue('') == '' ? '' : ':' + string(e.value))}))})
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?{{ $list }}.orValue([]).transformList(index, c, c.name in variables.chosen,
            JSONPatch{op: 'add', path: '/spec/{{ $list }}/' + string(index) + '/env',
              value: c.?env.orValue([]) + [
                dyn({'name': 'LD_PRELOAD', 'value': variables.library +
                  (c.?env.orValue([]).exists(e, e.name == 'FAR_OTHER_PRELOAD') ? ':$(FAR_OTHER_PRELOAD)' : '')}),
                dyn({'name': 'FAR_REQUIRE', 'value': '1'}),
                dyn({'name': dyn('FAR_POD_NAME'), 'valueFrom': dyn({'fieldRef': {'fieldPath': 'metadata.name'}})}),
                dyn({'name': 'FAR_JOB', 'value': request.namespace + '/' + variables.pod + '/' + string(c.name)})
              ].filter(ours, !c.?env.orValue([]).exists(e, e.name == ours.name))}) +
          object.spec.?{{ $list }}.orValue([]).transformList(index, c, c.name in variables.chosen,
            JSONPatch{op: 'add', path: '/spec/{{ $list }}/' + string(index) + '/volumeMounts',
              value: c.?volumeMounts.orValue([]) + variables.mounts.filter(ours,
                !c.?volumeMounts.orValue([]).exists(m, m.mountPath == ours.mountPath))})
    {{- end }}
    # It comes first, and asks for what another container does. So the pod's requests and its class
    # of service stay as they are, and it passes the same quotas and LimitRanges.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?initContainers.orValue([]).exists(c, c.name == 'far-library') ? [] : [
            JSONPatch{op: 'add', path: '/spec/initContainers', value: [dyn({
              'name': dyn('far-library'),
              'image': dyn({{ include "far.image" . | toJson }}),
              'imagePullPolicy': dyn({{ toJson .Values.image.pullPolicy }}),
              'command': dyn(['sh', '-c', variables.script]),
              'terminationMessagePolicy': dyn('FallbackToLogsOnError'),
              'resources': dyn(object.spec.containers[0].?resources.orValue({}).transformMap(
                kind, amounts, kind in ['requests', 'limits'], amounts.transformMap(
                  name, amount, name in ['cpu', 'memory', 'ephemeral-storage'], amount))),
              'securityContext': dyn({
                'runAsNonRoot': dyn(object.spec.?securityContext.?runAsUser.orValue(1) != 0),
                'allowPrivilegeEscalation': dyn(false),
                'readOnlyRootFilesystem': dyn(true),
                'capabilities': dyn({'drop': ['ALL']}),
                'seccompProfile': dyn({'type': 'RuntimeDefault'})}),
              'volumeMounts': dyn([
                dyn({'name': 'far-library', 'mountPath': '/opt/far-memory'}), variables.mounts[1]])
            })] + object.spec.?initContainers.orValue([])}]
    # The annotation fixes the choice, so that a second run passes over sidecars that others add.
    # An emptyDir on disk would keep the cluster autoscaler from ever moving the pod.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/volumes', value: object.spec.?volumes.orValue([]) + [
              dyn({'name': dyn('far-library'), 'emptyDir': dyn({'medium': 'Memory'})}),
              dyn({'name': dyn('far-socket'),
                   'persistentVolumeClaim': dyn({'claimName': dyn('far-socket'), 'readOnly': dyn(true)})})
            ].filter(ours, !object.spec.?volumes.orValue([]).exists(v, v.name == ours.name))},
           JSONPatch{op: 'add', path: '/spec/imagePullSecrets',
             value: object.spec.?imagePullSecrets.orValue([]) + {{ toJson $secrets }}.filter(name,
               !object.spec.?imagePullSecrets.orValue([]).exists(s, s.?name.orValue('') == name))
               .map(name, dyn({'name': name}))},
           JSONPatch{op: 'add', path: '/metadata/annotations', value: object.metadata.?annotations.orValue({})},
           JSONPatch{op: 'add', path: '/metadata/annotations/far-memory~1containers',
             value: variables.chosen.join(',')},
           JSONPatch{op: 'add', path: '/spec/nodeSelector', value: object.spec.?nodeSelector.orValue({})}]
          {{- range $key, $value := .Values.fard.nodeSelector }}
          + [JSONPatch{op: 'add', path: '/spec/nodeSelector/' + jsonpatch.escapeKey({{ toJson $key }}),
              value: object.spec.?nodeSelector[?{{ toJson $key }}].orValue({{ toString $value | toJson }})}]
          {{- end }}
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "far.labels" (list . "far-pod-label") | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
