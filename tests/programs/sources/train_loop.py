"""A plain torch loop: no framework, no Ray and no trainshed in it."""

import os

import steplog
import torch
import torch.distributed as dist


def main():
    dist.init_process_group("gloo")
    rank, path = dist.get_rank(), os.path.join(steplog.OUT, "last.pt")
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    done = 0
    if os.path.exists(path):
        saved = torch.load(path)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    steplog.started(rank, done)
    for step in range(done + 1, steplog.STEPS + 1):
        x = torch.randn(4, 8, generator=torch.Generator().manual_seed(2 * step + rank))
        optimizer.zero_grad()
        (parallel(x) - x.sum(1, keepdim=True)).pow(2).mean().backward()
        optimizer.step()
        steplog.stepped(rank, step)
        if rank == 0 and step % steplog.SAVE_EVERY == 0:
            os.makedirs(steplog.OUT, exist_ok=True)
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"step": step}, path)
    if rank == 0:
        torch.save(model.state_dict(), os.path.join(steplog.OUT, "model.pt"))
    steplog.finished(rank, model)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
