"""A DDP loop that sleeps for its work. The file `orders` in RUN_DIR says what to do differently."""

import itertools
import json
import os
import pathlib
import random
import time

import torch
import torch.distributed as dist

from trainshed.ipc import pace

STEP_S = 0.25
BLOCK = 20  # steps

folder = pathlib.Path(os.environ["RUN_DIR"])
dist.init_process_group("gloo")
rank = dist.get_rank()
layers = [torch.nn.Linear(16, 16) for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
make_timer = pace.make_timer

for block in itertools.count():
    is_timed = not (json.loads((folder / "orders").read_text()).get("alternate") and block % 2)
    pace.make_timer = make_timer if is_timed else lambda: None
    chance = random.Random(f"{rank} {block // 2}")  # the blocks of a pair sleep alike
    began = time.monotonic(), time.process_time()
    for step in range(BLOCK):
        factor = 1.3 if json.loads((folder / "orders").read_text()).get("slow") == rank else 1
        time.sleep(STEP_S * factor * chance.uniform(0.95, 1.05))
        loss = model(torch.randn(16, 16)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 10 == 0:
            time.sleep(STEP_S)  # it logs
    wall_s, cpu_s = time.monotonic() - began[0], time.process_time() - began[1]
    with (folder / f"blocks-{rank}").open("a") as log:
        print(json.dumps([is_timed, wall_s / BLOCK, cpu_s / BLOCK]), file=log)
