# yaml-language-server: $schema=../../docs/trainjob.schema.json
# Its storage, its volume and its variables come from runtime.yaml: kubectl apply -f examples/runtime
apiVersion: trainshed.dev/v1alpha1
kind: TrainJob
metadata:
  name: with-runtime
spec:
  runtimeRef: {name: vision}
  command: [python, train.py]
  scalingConfig:
    resourcesPerWorker: {CPU: 100m}
  files:
    train.py: |
      import os
      import pathlib

      summary = f"team {os.environ.get('TEAM')}, datasets mounted: {os.path.isdir('/data')}"
      pathlib.Path("summary.txt").write_text(summary + "\n")
      print(summary)
