"""Steps whose work is all on the GPU, so that the host runs ahead of it."""

import dataclasses
import time

import helpers
import torch
import torch.distributed as dist

from trainshed.ipc import pace

CYCLES = 50_000_000  # some tens of milliseconds

pace.FIRST_WINDOW_S = pace.WINDOW_S = pace.SAMPLE_INTERVAL_S = pace._SUMMARY_INTERVAL_S = 0
pace._INTERVAL_PER_MARK_S = 0

# NCCL takes a GPU for each rank, so each has a group to itself, and a stream stands in for a peer.
dist.init_process_group("gloo")
alone = [dist.new_group([rank], backend="nccl") for rank in range(2)][dist.get_rank()]
if dist.get_rank() == 0:
    model = torch.nn.Linear(4, 4).cuda()
    model = torch.nn.parallel.DistributedDataParallel(model, process_group=alone)
    optimizer, rows = torch.optim.SGD(model.parameters(), lr=0), torch.ones(4, 4, device="cuda")
    main, peer = torch.cuda.current_stream(), torch.cuda.Stream()

    def step(is_warm=True):
        torch.cuda.set_sync_debug_mode("error" if is_warm else "default")
        torch.cuda._sleep(CYCLES)
        model(rows).sum().backward()
        dist.all_reduce(rows, group=alone)
        peer.wait_stream(main)
        with torch.cuda.stream(peer):
            torch.cuda._sleep(2 * CYCLES)
        main.wait_stream(peer)
        optimizer.step()
        torch.cuda.set_sync_debug_mode("default")

    for _ in range(3):
        step(is_warm=False)
    torch.cuda.synchronize()
    began, host_s = time.monotonic(), 0.0
    for _ in range(30):
        host_s -= time.monotonic()
        step()
        host_s += time.monotonic()
        torch.cuda.synchronize()  # as `loss.item()` does
    seen = {"step_s": (time.monotonic() - began) / 30, "host_s": host_s / 30}
    helpers.put("pace", seen | dataclasses.asdict(*pace.latest()))
dist.barrier()
