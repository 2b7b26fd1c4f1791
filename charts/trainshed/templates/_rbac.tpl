{{/* (list ROOT NAME NAMESPACE RULES): a role, bound to the operator. Without a namespace, a ClusterRole. */}}
{{- define "trainshed.grant" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $namespace := index . 2 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "trainshed.labels" $root | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include (index . 3) $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "trainshed.name" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end -}}

{{- define "trainshed.rules.own" -}}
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
{{- end -}}

{{- define "trainshed.rules.jobs" -}}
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
{{- end -}}

{{- define "trainshed.rules.clusterRuntimes" -}}
- apiGroups: [trainshed.dev]
  resources: [clustertrainruntimes]
  verbs: [list]
{{- end -}}

{{- define "trainshed.rules.nodes" -}}
# Nodes tell which waiting jobs want the same room, and which can never fit.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# A DeviceClass of the administrator's own tells whether its devices are GPUs.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses]
  verbs: [get]
{{- end -}}

{{- define "trainshed.rules.heartbeats" -}}
# A kubelet's heartbeat tells a lost node from a network that only keeps the operator out.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
{{- end -}}
