# A plain Lightning program, with nothing of trainshed or Ray in it: a small network learns to read
# scikit-learn's handwritten digits. It has no code for resuming, and still resumes.
#
#   kubectl apply -f examples/plain-lightning/trainjob.yaml
#   kubectl get tj --watch
apiVersion: trainshed.dev/v1alpha1
kind: TrainJob
metadata:
  name: plain-lightning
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

      import lightning
      import torch
      from sklearn.datasets import load_digits
      from torch import nn
      from torch.utils.data import DataLoader, TensorDataset, random_split


      class Classifier(lightning.LightningModule):
          def __init__(self):
              super().__init__()
              self.network = nn.Sequential(
                  nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10)
              )

          def training_step(self, batch):
              time.sleep(0.03)  # the data is tiny: this leaves time to watch, and to kill a worker
              x, y = batch
              loss = nn.functional.cross_entropy(self.network(x), y)
              self.log("loss", loss)
              return loss

          def configure_optimizers(self):
              return torch.optim.Adam(self.parameters(), lr=0.003)


      print(f"rank {os.environ['RANK']} has pid {os.getpid()}")
      lightning.seed_everything(0)
      pixels, labels = load_digits(return_X_y=True)
      digits = TensorDataset(torch.tensor(pixels / 16).float(), torch.tensor(labels))
      train_set, test_set = random_split(digits, [0.8, 0.2])
      model = Classifier()
      trainer = lightning.Trainer(max_epochs=20, logger=False, enable_progress_bar=False)
      trainer.fit(model, DataLoader(train_set, batch_size=32, shuffle=True))
      x, y = test_set[:]
      print(f"test accuracy {(model.eval().network(x).argmax(dim=1) == y).float().mean():.4f}")
