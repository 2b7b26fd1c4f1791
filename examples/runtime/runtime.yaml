# What a team's jobs share. Jobs of this namespace that name no runtime get it too.
apiVersion: trainshed.dev/v1alpha1
kind: TrainRuntime
metadata:
  name: vision
spec:
  default: true
  storagePath: pvc://vision/runs
  volumes:
    - {claimName: vision, subPath: datasets, mountPath: /data, readOnly: true}
  env:
    - {name: TEAM, value: vision}
    - name: HF_TOKEN
      valueFrom: {secretKeyRef: {name: hugging-face, key: token, optional: true}}
  podTemplate:
    metadata:
      labels: {team: vision}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vision
spec:
  accessModes: [ReadWriteMany]  # add a storageClassName if your default class cannot do this
  resources: {requests: {storage: 1Gi}}
