# Who may lease memory. Each Secret or folder holds ca.crt, tls.crt and tls.key, from `far certs`.
tls:
  nodeSecret: ""
  # Give one of these two. With a Secret all machines are one host to the nodes, and share that
  # host's priority and limits. A folder at this path on each machine gives each its own name.
  hostSecret: ""
  hostFolder: ""
# Installs without TLS: whoever reaches a node can then lease its memory.
insecure: false
# Lets pages cross the network and lie on the nodes unencrypted, even with TLS.
noEncrypt: false
# Passes --encrypt, which adds nothing while every node is another pod.
encrypt: false
# A Secret with share.key, which shared regions need. A host's certificates from `far certs` have one.
shareKeySecret: ""

image:
  # Where you pushed the image that deploy/Containerfile builds.
  repository: far
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# How many nodes hold each page: 1 to 4, or auto for two wherever there are two nodes.
replicas: auto

# Namespaces whose pods may use far memory. Each gets a claim named far-socket.
clientNamespaces: []
# The socket's group, which a pod without the label lists in its supplementalGroups.
socketGroup: 7470

podLabel:
  # Gives far memory to a pod with the label "far-memory: enabled". It needs Kubernetes 1.36, or
  # from 1.34 the feature gate MutatingAdmissionPolicy. Elsewhere such a pod is refused.
  enabled: true

# Runtimes' default profiles forbid io_uring. Better than this is a Localhost profile that is the
# default plus io_uring_setup, io_uring_enter, io_uring_register and vmsplice.
seccompProfile:
  type: Unconfined

fard:
  # A device plugin's resource that provides /dev/userfaultfd. Without one, only a privileged
  # container may open the device. With one, fard does not see the machine's processes, so it has
  # no runahead, cannot name pods, and takes every pod on the host's network for the host.
  userfaultfdResource: ""
  # Programs pause while their machine's fard is replaced. OnDelete lets you drain a machine first.
  updateStrategy: RollingUpdate
  # The kubelet's podLogsDir, whose folders' names tell fard what pods are called. Empty for none.
  podLogs: /var/log/pods
  metricsPort: 9470
  extraArgs: []
  # No limits: every program on the machine waits while fard is throttled or killed.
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
  # One more than a page's copies, so that a draining node's pages have somewhere to go.
  count: 3
  # What each lends. Sizes are binary: 512M, 1.5g, 16Gi.
  capacity: 4Gi
  # Requested on top of the capacity and its page tables, which take 1/512 of it.
  overhead: 256Mi
  # Lets hosts offload loops, whose pages take up to this much more. Empty allows none.
  offloadMemory: ""
  cpu: "1"
  # Lets a node take real-time priority on a busy machine, for which it must run as root.
  realTime: false
  # A terminating node gets a minute, and this much for each GiB of capacity, to be drained.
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
  # From your RDMA device plugin, such as {rdma/hca_shared_devices_a: 1}.
  resources: {}
  # RDMA connects by the card's own address. No NetworkPolicy covers the host's network.
  hostNetwork: true
  # The nodes' interface for pages, such as ib0, if it is not the one with the pod's address.
  interface: ""
  # For both kinds of pod, such as the one that asks Multus for that interface.
  podAnnotations: {}

networkPolicy:
  enabled: true
  # Who may read the metrics ports.
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

podMonitor:
  # Needs the Prometheus operator.
  enabled: false
  interval: 15s
  labels: {}

alerts:
  # Adds a PrometheusRule, which needs the Prometheus operator.
  enabled: false
  labels: {}
  # Where you serve docs/alerts.md. Empty links each alert to the copy that the package far installs.
  runbookUrl: ""

dashboards:
  # Adds a ConfigMap for the sidecar of Grafana's chart.
  enabled: false
  # Empty means the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
