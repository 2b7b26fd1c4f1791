apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: tagger
  namespace: research
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  nprocPerNode: "4"
  runPolicy:
    backoffLimit: 3
    activeDeadlineSeconds: 7200
    ttlSecondsAfterFinished: 600
    cleanPodPolicy: Running
    schedulingPolicy: {minAvailable: 3, priorityClass: batch}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          nodeSelector: {pool: reserved}
          volumes: &volumes
            - name: corpus
              persistentVolumeClaim: {claimName: corpus}
          containers:
            - &container
              name: pytorch
              image: example.com/tagger:7
              command: [torchrun, --rdzv-backend=c10d, tag.py]
              args: [--rate=$(RATE)]
              env:
                - {name: RATE, value: "0.01"}
              resources:
                requests: {cpu: 8}
                limits: {nvidia.com/gpu: 4, memory: 64Gi}
              volumeMounts:
                - {name: corpus, mountPath: /corpus}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          volumes: *volumes
          containers: [*container]
