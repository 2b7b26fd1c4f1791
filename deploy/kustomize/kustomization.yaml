# What the chart installs with its default values.
# docs/getting-started/install.md has an overlay for your images.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - trainjobs.trainshed.dev.yaml
  - trainruntimes.trainshed.dev.yaml
  - clustertrainruntimes.trainshed.dev.yaml
  - operator.yaml
patches:
  # Deleting a CRD would delete every job or runtime.
  - target: {kind: CustomResourceDefinition}
    patch: |-
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata:
        name: any
        annotations:
          argocd.argoproj.io/sync-options: Delete=false,Prune=false
          kustomize.toolkit.fluxcd.io/prune: disabled
