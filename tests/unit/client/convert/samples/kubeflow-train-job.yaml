apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: tagger}
spec:
  runtimeRef: {name: house-torch}
  initializer:
    dataset: {storageUri: "s3://corpora/news"}
  trainer:
    numNodes: 3
    args: [--epochs=2]
    env:
      - {name: LEVEL, value: debug}
    resourcesPerNode:
      limits: {nvidia.com/gpu: 2}
  runtimePatches:
    - manager: example.com/placement
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        nodeSelector: {pool: spot}
                        containers:
                          - name: node
                            volumeMounts: [{name: cache, mountPath: /cache}]
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: house-torch}
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      failurePolicy: {maxRestarts: 2}
      replicatedJobs:
        - name: dataset-initializer
          template:
            spec:
              template:
                spec:
                  containers: [{name: dataset-initializer, image: "example.com/fetch:1"}]
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  volumes: [{name: cache, emptyDir: {}}]
                  containers:
                    - name: node
                      image: example.com/torch:2
                      command: [torchrun, tag.py]
                      env:
                        - {name: LEVEL, value: info}
                        - {name: TEAM, value: research}
