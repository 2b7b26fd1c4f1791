apiVersion: ray.io/v1
kind: RayJob
metadata: {name: tagger}
spec:
  entrypoint: python /code/tag.py --title 'first try'
  backoffLimit: 1
  shutdownAfterJobFinishes: true
  runtimeEnvYAML: |
    pip: [seqeval]
    env_vars: {LEVEL: debug}
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          volumes: [{name: code, configMap: {name: tagger-code}}]
          containers:
            - name: ray-head
              image: example.com/ray:2
              ports: [{name: dashboard, containerPort: 8265}]
              volumeMounts: [{name: code, mountPath: /code}]
    workerGroupSpecs:
      - groupName: loaders
        replicas: 6
        template:
          spec:
            containers: [{name: ray-worker, image: "example.com/ray:2"}]
      - groupName: trainers
        replicas: 2
        maxReplicas: 4
        template:
          spec:
            containers:
              - name: ray-worker
                image: example.com/ray:2
                lifecycle:
                  preStop: {exec: {command: [sh, -c, ray stop]}}
                resources:
                  limits: {nvidia.com/gpu: 2}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: tagger-code}
data:
  tag.py: |
    print("tagging")
