# The defaults of the first released chart, which `helm upgrade --reuse-values` keeps in use.
tls:
  nodeSecret: ""
  hostSecret: ""
  hostFolder: ""
insecure: false
encrypt: false
image:
  repository: far
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
replicas: 2
clientNamespaces: []
socketGroup: 7470
seccompProfile:
  type: Unconfined
fard:
  userfaultfdResource: ""
  updateStrategy: OnDelete
  metricsPort: 9470
  extraArgs: []
  resources:
    requests:
      cpu: 500m
      memory: 256Mi
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
memnode:
  count: 3
  capacity: 4Gi
  overhead: 256Mi
  cpu: "1"
  drainSecondsPerGiB: 10
  port: 7470
  metricsPort: 9471
  extraArgs: []
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
rdma:
  enabled: false
  resources: {}
  hostNetwork: true
networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
