"""Trains until it is ended. It tells whether the agent had imported torch ahead."""

import os
import sys
import time

import helpers

loaded = []
sys.addaudithook(lambda event, args: event == "exec" and loaded.append(args[0].co_filename))

import torch  # noqa: E402

is_warm = torch.__file__ not in loaded
was_started = torch.cuda.is_initialized()
torch.distributed.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to("cuda"))
optimizer = torch.optim.SGD(model.parameters())
while True:
    loss = model(torch.ones(4, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    seen = {"pid": os.getpid(), "warm": is_warm, "started": was_started, "on": loss.device.type}
    helpers.put(f"restart-{os.environ['TORCHELASTIC_RESTART_COUNT']}", seen)
    time.sleep(0.1)
