{{- /* A template, because Helm never upgrades what is in crds/. Deleting one would delete its objects. */}}
{{- if .Values.crds.install }}
{{- range $plural := list "trainjobs" "trainruntimes" "clustertrainruntimes" }}
{{- $crd := $.Files.Get (printf "files/%s.trainshed.dev.yaml" $plural) | required "a CRD is missing: run `make generate`" | fromYaml }}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $metadata := dict "annotations" $annotations "labels" (include "trainshed.labels" $ | fromYaml) }}
---
{{ set $crd "metadata" (merge $metadata $crd.metadata) | toYaml }}
{{- end }}
{{- end }}
