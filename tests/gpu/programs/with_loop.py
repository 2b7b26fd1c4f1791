import common
import torch
import torch.distributed as dist

import trainshed
import trainshed.torch

dist.init_process_group("nccl")
model = trainshed.torch.prepare_model(common.network())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
rows = common.rows()[common.RANK :: dist.get_world_size()][: 4 * common.STEPS]

state = trainshed.State(model=model, optimizer=optimizer)
for _ in state.epochs(1):
    for x in state.batches(torch.utils.data.DataLoader(rows, 4, shuffle=True)):
        output = model(x.to(trainshed.torch.get_device()))
        common.during(state.step + 1, output)
        optimizer.zero_grad()
        output.pow(2).mean().backward()
        optimizer.step()
common.finish(model)
dist.destroy_process_group()
