# Generated from charts/trainshed by hack/render-kustomize. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trainshed
  namespace: "trainshed-system"
  labels:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: trainshed
      app.kubernetes.io/instance: "trainshed"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainshed
  namespace: "trainshed-system"
  labels:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed
rules:
  - apiGroups: [trainshed.dev]
    resources: [trainjobs]
    verbs: [get, list, watch]
  - apiGroups: [trainshed.dev]
    resources: [trainjobs/status]
    verbs: [update]
  # Some clusters ask for this before they let a child block its owner's deletion.
  - apiGroups: [trainshed.dev]
    resources: [trainjobs/finalizers]
    verbs: [update]
  - apiGroups: [trainshed.dev]
    resources: [trainruntimes]
    verbs: [list]
  # A job's copy of its runtime.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # Only a pod's Events tell why its volumes cannot be mounted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Each job's key is derived from the master key, so no tenant's Secret is ever read.
  - apiGroups: [""]
    resources: [events, secrets]
    verbs: [create]
  # A namespace's jobs share a ConfigMap with the agent, which is deleted after the last of them.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, delete]
  # GPUs by Dynamic Resource Allocation: a job's own claims are counted, or a template is made for it.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get, create]
  # Queues and gang schedulers. A rule for one that is not installed grants nothing.
  - apiGroups: [scheduling.run.ai, scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, create, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, patch, delete]
  # Left to itself, Kueue records every group of pods as a success.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  # Kueue admits no replacement for a pod on a dead node until that pod is Failed.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed-trainshed-system-runtimes
rules:
  - apiGroups: [trainshed.dev]
    resources: [clustertrainruntimes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed-trainshed-system-nodes
rules:
  # Nodes tell which waiting jobs want the same room, and which can never fit.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # A DeviceClass of the administrator's own tells whether its devices are GPUs.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainshed-admin
  labels:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [trainshed.dev]
    resources: [trainjobs, trainruntimes]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [trainshed.dev]
    resources: [trainjobs/status]
    verbs: [get]
  # Only a ClusterRoleBinding gives this. To write one is to change every namespace's jobs.
  - apiGroups: [trainshed.dev]
    resources: [clustertrainruntimes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainshed-edit
  labels:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [trainshed.dev]
    resources: [trainjobs, trainruntimes]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [trainshed.dev]
    resources: [trainjobs/status]
    verbs: [get]
  # Only a ClusterRoleBinding gives this. To write one is to change every namespace's jobs.
  - apiGroups: [trainshed.dev]
    resources: [clustertrainruntimes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainshed-view
  labels:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [trainshed.dev]
    resources: [trainjobs, trainruntimes]
    verbs: [get, list, watch]
  - apiGroups: [trainshed.dev]
    resources: [trainjobs/status]
    verbs: [get]
  # Only a ClusterRoleBinding gives this. To write one is to change every namespace's jobs.
  - apiGroups: [trainshed.dev]
    resources: [clustertrainruntimes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainshed
subjects:
  - kind: ServiceAccount
    name: trainshed
    namespace: "trainshed-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed-trainshed-system-runtimes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainshed-trainshed-system-runtimes
subjects:
  - kind: ServiceAccount
    name: trainshed
    namespace: "trainshed-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed-trainshed-system-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainshed-trainshed-system-nodes
subjects:
  - kind: ServiceAccount
    name: trainshed
    namespace: "trainshed-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed
  namespace: trainshed-system
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [trainshed-master-key]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [trainshed-leader]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed-trainshed-system
  namespace: kube-node-lease
rules:
  # A kubelet's heartbeat tells a lost node from a network that only keeps the operator out.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed
  namespace: trainshed-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trainshed
subjects:
  - kind: ServiceAccount
    name: trainshed
    namespace: "trainshed-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: trainshed
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/version: 0.1.0
  name: trainshed-trainshed-system
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trainshed-trainshed-system
subjects:
  - kind: ServiceAccount
    name: trainshed
    namespace: "trainshed-system"
---
apiVersion: v1
kind: Service
metadata:
  name: trainshed-metrics
  namespace: "trainshed-system"
  labels:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainshed
  namespace: "trainshed-system"
  labels:
    app.kubernetes.io/name: trainshed
    app.kubernetes.io/instance: "trainshed"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  # The leader goes only once a new pod stands by with a warm cache.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: trainshed
      app.kubernetes.io/instance: "trainshed"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: trainshed
        app.kubernetes.io/name: trainshed
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: trainshed
      enableServiceLinks: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: trainshed
              app.kubernetes.io/instance: "trainshed"
          # Or an upgrade would place the new pods by where the old ones are.
          matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "localhost/trainshed-operator:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - "--worker-image=localhost/trainshed-worker:0.1.0"
            - "--gpu-resource=nvidia.com/gpu"
            - "--accelerators={}"
            - "--gang-schedulers={}"
            - "--start-timeout=600"
            - "--port=8080"
            - "--log-level=INFO"
            - "--log-format=json"
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Its name in the Lease.
            - name: POD_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: metrics
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # It outlives the container, so a restarted one can tell that its predecessor is dead.
        - name: tmp
          emptyDir: {sizeLimit: 16Mi}
