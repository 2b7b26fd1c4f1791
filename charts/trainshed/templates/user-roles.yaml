{{- /* Nobody but the operator writes a status: it holds the failure counts and the pods' names. */}}
{{- if .Values.rbac.userRoles }}
{{- $read := list "get" "list" "watch" }}
{{- $write := concat $read (list "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $verbs := dict "view" $read "edit" $write "admin" $write }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trainshed.name" $ }}-{{ $role }}
  labels:
    {{- include "trainshed.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [trainshed.dev]
    resources: [trainjobs, trainruntimes]
    verbs: [{{ join ", " $verbs }}]
  - apiGroups: [trainshed.dev]
    resources: [trainjobs/status]
    verbs: [get]
  # Only a ClusterRoleBinding gives this. To write one is to change every namespace's jobs.
  - apiGroups: [trainshed.dev]
    resources: [clustertrainruntimes]
    verbs: [{{ join ", " $read }}]
{{- end }}
{{- end }}
