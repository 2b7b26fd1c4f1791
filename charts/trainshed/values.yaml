# The operator's image. No registry holds it: build operator/Dockerfile and name it here.
image:
  repository: localhost/trainshed-operator
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The image of jobs that name none. Build worker_image/Dockerfile, or use any image with Python.
workerImage:
  repository: localhost/trainshed-worker
  tag: ""  # the chart's appVersion

# One leads and the others stand by.
replicas: 2

# The namespaces whose TrainJobs are run. They must exist. None listed means all.
namespaces: []

# The scheduler of jobs whose podTemplate names none.
schedulerName: ""

# A pod template that lies under every job's, as in `spec: {priorityClassName: training}`.
# The workers run in the container `trainer`.
podDefaults: {}

# Where jobs that name no storagePath keep their files and checkpoints: pvc://CLAIM/DIR for a claim
# that each namespace has, a URI such as s3://BUCKET/DIR, or a path that podDefaults mounts. Give
# credentials through podDefaults. Without it, what such jobs write ends with their pods.
defaultStorage: ""

# The resource that `useGpu` requests.
gpuResource: nvidia.com/gpu

# A DeviceClass, such as gpu.nvidia.com, that serves `useGpu` by Dynamic Resource Allocation instead.
gpuDeviceClass: ""

# What a worker requests for each of its GPUs, unless its job says otherwise. Empty means 2 and 8Gi.
cpuPerGpu: ""
memoryPerGpu: ""

# A job's `acceleratorType` -> the labels of the nodes that have it, as in `H100: {pool: h100}`.
# Each type here adds to or replaces the operator's built-in ones.
accelerators: {}

# Gang schedulers that run under another schedulerName than their usual one, as in
# `default-scheduler: scheduler-plugins`. The values are volcano, scheduler-plugins, kai or none.
gangSchedulers: {}

# How long a worker group may take to be placed and started.
startTimeoutSeconds: 600

# Entry points of your own callbacks, which must be installed in the operator's image.
callbacks: []

# The operator's environment, which is where callbacks find their settings.
env: []
envFrom: []

logLevel: INFO
logFormat: json  # or text

# Serves /metrics, /healthz and /readyz.
port: 8080

crds:
  # Install and upgrade the CRDs with the release. Uninstalling keeps them, and every job.
  install: true

rbac:
  # Let the operator read nodes and their heartbeats. Without that it is slower to see a lost
  # node, and cannot tell which waiting jobs want the same room.
  readNodes: true
  # Let an operator with listed namespaces read ClusterTrainRuntimes. null follows readNodes, so
  # a release without that has no right across the cluster.
  readClusterRuntimes: null
  # Add TrainJobs and runtimes to the cluster's view, edit and admin roles.
  userRoles: true

podDisruptionBudget:
  enabled: true

# For the operator's pods. They may always reach the agents.
networkPolicy:
  enabled: false
  # Who may reach `port`, as NetworkPolicy peers. None listed means all.
  metricsFrom: []
  # What else they may reach: DNS and the API server, whose address the chart cannot know.
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 443, protocol: TCP}, {port: 6443, protocol: TCP}]

monitoring:
  # These two need the Prometheus Operator's CRDs, and the labels that your Prometheus selects.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap, with the label that Grafana's sidecar looks for.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: 100m, memory: 256Mi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []  # none listed prefers a node for each replica
