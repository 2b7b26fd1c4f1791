{{/* Short enough for the Service's "-metrics" suffix. */}}
{{- define "trainshed.name" -}}
{{- $name := contains "trainshed" .Release.Name | ternary .Release.Name (print .Release.Name "-trainshed") -}}
{{- $name | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "trainshed.selectorLabels" -}}
app.kubernetes.io/name: trainshed
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "trainshed.labels" -}}
{{ include "trainshed.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* (list IMAGE_VALUES CHART). A number in a values file arrives as a float, which prints as 2e+07. */}}
{{- define "trainshed.image" -}}
{{- $tag := (first .).tag | default (last .).AppVersion -}}
{{- (first .).repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) -}}
{{- end -}}

{{/* (list NAME VALUE). The kubelet expands $(VAR) in arguments, and reads $$ as $. */}}
{{- define "trainshed.flag" -}}
{{- printf "--%s=%v" (first .) (last .) | replace "$" "$$" | toJson -}}
{{- end -}}

{{/* A path on no volume would be on each container's own disk, and end with it. */}}
{{- define "trainshed.checkDefaultStorage" -}}
{{- $path := trimPrefix "file://" .defaultStorage -}}
{{- $mounted := false -}}
{{- range dig "spec" "containers" list (.podDefaults | default dict) -}}
{{- range eq .name "trainer" | ternary .volumeMounts list -}}
{{- $mounted = or $mounted (hasPrefix (print (clean .mountPath) "/") (print $path "/")) -}}
{{- end -}}
{{- end -}}
{{- if and (hasPrefix "/" $path) (not $mounted) -}}
{{- fail (printf "defaultStorage %s is on no volume: in podDefaults, mount one there in the container trainer" $path) -}}
{{- end -}}
{{- end -}}
