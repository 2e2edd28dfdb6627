# What pod.yaml needs on a cluster where the label far-memory does not work.
apiVersion: v1
kind: Pod
metadata:
  name: far-example
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    # The chart's socketGroup.
    supplementalGroups: [7470]
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    - name: copy-libfar
      # The image that the chart runs.
      image: far:0.1.0
      command: [cp, /usr/lib/libfar.so, /opt/far/]
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: libfar
          mountPath: /opt/far
  containers:
    - name: sort
      image: debian:12-slim
      command: [sh, -c, "seq -f %0100.0f 3000000 | sort --reverse --buffer-size=1G | sha256sum"]
      env:
        - name: LD_PRELOAD
          value: /opt/far/libfar.so
        # Fail at the start, and not later for lack of memory, if fard cannot be reached.
        - name: FAR_REQUIRE
          value: "1"
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        # With the namespace, so that far status and the metrics say whose job it is.
        - name: FAR_JOB
          value: $(POD_NAMESPACE)/$(POD_NAME)
      resources:
        limits:
          # With no FAR_LOCAL, the job's budget follows this limit.
          memory: 256Mi
      securityContext: *unprivileged
      volumeMounts:
        - name: libfar
          mountPath: /opt/far
          readOnly: true
        # The folder, because a new fard makes a new socket.
        - name: far-socket
          mountPath: /run/far
          readOnly: true
  volumes:
    - name: libfar
      emptyDir: {}
    - name: far-socket
      persistentVolumeClaim:
        claimName: far-socket
        readOnly: true
