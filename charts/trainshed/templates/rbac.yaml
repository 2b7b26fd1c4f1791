{{- /* All that the operator may do. */}}
{{- $name := include "trainshed.name" . }}
{{- /* Releases in two namespaces may share a name. */}}
{{- $unique := print $name "-" .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "trainshed.labels" . | nindent 4 }}
{{- /* A fixed name, so that Helm refuses a second release here: the two would share one Lease. */}}
{{ include "trainshed.grant" (list . "trainshed" .Release.Namespace "trainshed.rules.own") }}
{{- range .Values.namespaces }}
{{ include "trainshed.grant" (list $ (print $unique "-jobs") . "trainshed.rules.jobs") }}
{{- else }}
{{ include "trainshed.grant" (list . $name "" "trainshed.rules.jobs") }}
{{- end }}
{{- $asked := .Values.rbac.readClusterRuntimes }}
{{- if or (not .Values.namespaces) (kindIs "bool" $asked | ternary $asked .Values.rbac.readNodes) }}
{{ include "trainshed.grant" (list . (print $unique "-runtimes") "" "trainshed.rules.clusterRuntimes") }}
{{- end }}
{{- if .Values.rbac.readNodes }}
{{ include "trainshed.grant" (list . (print $unique "-nodes") "" "trainshed.rules.nodes") }}
{{ include "trainshed.grant" (list . $unique "kube-node-lease" "trainshed.rules.heartbeats") }}
{{- end }}
