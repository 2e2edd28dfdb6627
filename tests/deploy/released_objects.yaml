# What the first released chart installs: `helm template old -n upgraded --set insecure=true`.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: old-fard
  namespace: "upgraded"
  labels:
    app.kubernetes.io/name: fard
    app.kubernetes.io/instance: "old"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fard
      app.kubernetes.io/instance: "old"
  policyTypes: [Ingress]
  ingress:
    - from: [{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"monitoring"}}}]
      ports:
        - port: metrics
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: old-memnode
  namespace: "upgraded"
  labels:
    app.kubernetes.io/name: far-memnode
    app.kubernetes.io/instance: "old"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: far-memnode
      app.kubernetes.io/instance: "old"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: fard
              app.kubernetes.io/instance: "old"
    - from: [{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"monitoring"}}}]
      ports:
        - port: metrics
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: old-memnode
  namespace: "upgraded"
  labels:
    app.kubernetes.io/name: far-memnode
    app.kubernetes.io/instance: "old"
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: far-memnode
      app.kubernetes.io/instance: "old"
---
apiVersion: v1
kind: Service
metadata:
  name: old-memnode
  namespace: "upgraded"
  labels:
    app.kubernetes.io/name: far-memnode
    app.kubernetes.io/instance: "old"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: far-memnode
    app.kubernetes.io/instance: "old"
  ports:
    - name: control
      port: 7470
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: old-fard
  namespace: "upgraded"
  labels:
    app.kubernetes.io/name: fard
    app.kubernetes.io/instance: "old"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fard
      app.kubernetes.io/instance: "old"
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fard
        app.kubernetes.io/instance: "old"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: []
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: fard
          image: "far:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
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
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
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
            - --memnode=old-memnode.upgraded.svc:7470
            - --replicas=2
            - --metrics=[$(POD_IP)]:9470
          ports:
            - name: metrics
              containerPort: 9470
          resources: {"limits":{},"requests":{"cpu":"500m","memory":"256Mi"}}
          securityContext:
            runAsUser: 0
            runAsGroup: 7470
            readOnlyRootFilesystem: true
            privileged: true
          volumeMounts:
            - name: socket
              mountPath: /run/far
            - name: state
              mountPath: /run/far-state
      volumes:
        - name: socket
          hostPath:
            path: /run/far
            type: DirectoryOrCreate
        - name: state
          hostPath:
            path: /run/far-state
            type: DirectoryOrCreate
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: old-memnode
  namespace: "upgraded"
  labels:
    app.kubernetes.io/name: far-memnode
    app.kubernetes.io/instance: "old"
spec:
  serviceName: old-memnode
  replicas: 3
  minReadySeconds: 45
  selector:
    matchLabels:
      app.kubernetes.io/name: far-memnode
      app.kubernetes.io/instance: "old"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: far-memnode
        app.kubernetes.io/instance: "old"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: []
      priorityClassName: ""
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: []
      terminationGracePeriodSeconds: 130
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: far-memnode
                  app.kubernetes.io/instance: "old"
      containers:
        - name: far-memnode
          image: "far:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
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
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          command: [far-memnode]
          args:
            - --listen=[$(POD_IP)]:7470
            - --capacity=4096M
            - --drain-limit=100
            - --metrics=[$(POD_IP)]:9471
            - --insecure
          ports:
            - name: control
              containerPort: 7470
            - name: metrics
              containerPort: 9471
          resources:
            requests: {"cpu":"1","memory":"4352Mi"}
            limits: {"memory":"4352Mi"}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {"type":"Unconfined"}
            runAsGroup: 65532
            runAsUser: 65532
            runAsNonRoot: true
            capabilities:
              drop: [ALL]
