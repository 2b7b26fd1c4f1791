# A plain Transformers program, with nothing of trainshed or Ray in it: a small vision transformer
# learns to read scikit-learn's handwritten digits. It has no code for resuming, and still resumes.
#
#   kubectl apply -f examples/plain-transformers/trainjob.yaml
#   kubectl get tj --watch
apiVersion: trainshed.dev/v1alpha1
kind: TrainJob
metadata:
  name: plain-transformers
spec:
  command: [python, train.py]
  scalingConfig:
    numWorkers: 2
    placementStrategy: SPREAD
    resourcesPerWorker: {CPU: 0.25}
  runConfig:
    storagePath: default  # the cluster's; or pvc://CLAIM/runs, or s3://BUCKET/runs
    failureConfig: {maxFailures: 2}
  files:
    train.py: |
      import os
      import time

      import torch
      import transformers
      from sklearn.datasets import load_digits


      class Pause(transformers.TrainerCallback):
          """The data is tiny: this leaves time to watch, and to kill a worker."""

          def on_step_end(self, *args, **kwargs):
              time.sleep(0.03)


      def accuracy(result):
          return {"accuracy": (result.predictions.argmax(axis=1) == result.label_ids).mean()}


      print(f"rank {os.environ['RANK']} has pid {os.getpid()}")
      transformers.set_seed(0)
      digits = load_digits()
      images = torch.tensor(digits.images / 16).float().unsqueeze(1)
      rows = [{"pixel_values": x, "labels": int(y)} for x, y in zip(images, digits.target)]
      config = transformers.ViTConfig(
          image_size=8, patch_size=4, num_channels=1, num_labels=10, hidden_size=64,
          intermediate_size=128, num_hidden_layers=1, num_attention_heads=4,
          hidden_dropout_prob=0.1, initializer_range=0.1,
      )
      trainer = transformers.Trainer(
          model=transformers.ViTForImageClassification(config),
          args=transformers.TrainingArguments(
              output_dir="out",
              max_steps=450,
              learning_rate=0.003,
              per_device_train_batch_size=32,
              logging_steps=25,
              save_steps=25,
              save_total_limit=2,
              use_cpu=not torch.cuda.is_available(),
              ddp_find_unused_parameters=False,
              disable_tqdm=True,
              report_to="none",
          ),
          train_dataset=[row for index, row in enumerate(rows) if index % 5],
          eval_dataset=rows[::5],
          compute_metrics=accuracy,
          callbacks=[Pause()],
      )
      trainer.train()
      print(f"test accuracy {trainer.evaluate()['eval_accuracy']:.4f}")
