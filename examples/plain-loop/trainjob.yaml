# A plain torch loop that names its state once. It resumes by itself, a drain repeats no step, and
# if a worker is killed, the other saves the last step.
#
#   kubectl apply -f examples/plain-loop/trainjob.yaml
#   kubectl logs --follow --selector trainshed.dev/job-name=plain-loop,trainshed.dev/slot=0
apiVersion: trainshed.dev/v1alpha1
kind: TrainJob
metadata:
  name: plain-loop
spec:
  command: [python, train.py]
  scalingConfig:
    numWorkers: 2
    resourcesPerWorker: {CPU: 0.25}
  runConfig:
    storagePath: default  # the cluster's; or pvc://CLAIM/runs, or s3://BUCKET/runs
    failureConfig: {maxFailures: 2}
  files:
    train.py: |
      import torch
      import torch.distributed as dist
      from torch import nn
      from torch.nn.parallel import DistributedDataParallel
      from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

      import trainshed


      def spirals(count):
          """Points on two interleaved spirals, and which of them each is on."""
          arm = torch.randint(2, (count,))
          radius = 0.2 + 2 * torch.rand(count)
          angle = 3 * radius + torch.pi * arm
          points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
          return points + 0.05 * torch.randn(count, 2), arm


      dist.init_process_group("gloo")
      torch.manual_seed(0)
      rows, (test_points, test_arms) = TensorDataset(*spirals(4096)), spirals(1000)
      loader = DataLoader(rows, batch_size=64, sampler=DistributedSampler(rows))
      net = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
      model = DistributedDataParallel(net)
      optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
      scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

      state = trainshed.State(model=model, optimizer=optimizer, scheduler=scheduler, save_every=100)
      for epoch in state.epochs(10):
          for points, arms in state.batches(loader):
              loss = nn.functional.cross_entropy(model(points), arms)
              optimizer.zero_grad()
              loss.backward()
              optimizer.step()
              state.log(loss=loss)
          scheduler.step()
          with torch.no_grad():
              accuracy = (net(test_points).argmax(dim=1) == test_arms).float().mean()
          state.log(epoch=epoch, accuracy=accuracy)

      if dist.get_rank() == 0:
          print(f"the weights are in {state.checkpoint}/model.pt")
      dist.destroy_process_group()
