"""The workload on plain torch.distributed, with its own checkpoints: for `torchrun`."""

import model
import steplog
import torch
import torch.distributed as dist

LATEST = steplog.RUN_DIR / "latest.pt"


def save(state):
    if dist.get_rank() == 0:
        partial = LATEST.with_suffix(".tmp")
        torch.save(state, partial)
        partial.replace(LATEST)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    model.train(torch.load(LATEST) if LATEST.exists() else None, save)
    dist.destroy_process_group()
