# An unchanged image in far memory. It passes Pod Security "restricted".
# Its namespace must be in the chart's clientNamespaces, and its image needs glibc 2.34 or later.
apiVersion: v1
kind: Pod
metadata:
  name: far-example
  labels:
    far-memory: enabled
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: sort
      image: debian:12-slim
      command: [sh, -c, "seq -f %0100.0f 3000000 | sort --reverse --buffer-size=1G | sha256sum"]
      resources:
        limits:
          # The job's budget follows this limit.
          memory: 256Mi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
