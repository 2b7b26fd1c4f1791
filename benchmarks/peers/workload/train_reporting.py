"""The workload on Ray Train's API. As a script it runs on a local Ray; `train` is for trainshed."""

import os
import tempfile
from pathlib import Path

import model
import steplog
import torch


def train_on(api):
    def save(state):
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = None
            if api.get_context().get_world_rank() == 0:
                torch.save(state, Path(folder, "state.pt"))
                checkpoint = api.Checkpoint.from_directory(folder)
            api.report({"step": state["step"]}, checkpoint=checkpoint)

    state = None
    if checkpoint := api.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = torch.load(Path(folder, "state.pt"))
    model.train(state, save)


def train():
    import trainshed

    train_on(trainshed)


if __name__ == "__main__":
    import ray.train.torch

    workers, temp = int(os.environ["WORKERS"]), os.environ["RAY_TEMP"]
    ray.init(address="local", num_cpus=workers, include_dashboard=False, _temp_dir=temp)
    ray.train.torch.TorchTrainer(
        lambda: train_on(ray.train),
        scaling_config=ray.train.ScalingConfig(num_workers=workers),
        run_config=ray.train.RunConfig(
            storage_path=str(steplog.RUN_DIR),
            failure_config=ray.train.FailureConfig(max_failures=-1),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    ).fit()
