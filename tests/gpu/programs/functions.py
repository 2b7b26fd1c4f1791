import pathlib
import tempfile

import common
import helpers
import torch
import torch.distributed as dist

import trainshed
import trainshed.torch


def place():
    model = trainshed.torch.prepare_model(common.network())
    loader = trainshed.torch.prepare_data_loader(torch.utils.data.DataLoader(common.rows(), 4))
    batch = next(iter(loader))
    model(batch).sum().backward()
    total = torch.ones(1, device=trainshed.torch.get_device())
    dist.all_reduce(total)
    tensors = (batch, total, *(parameter.grad for parameter in model.parameters()))
    devices = sorted({str(tensor.device) for tensor in tensors})
    helpers.put(f"placed-{common.RANK}", [dist.get_backend(), devices, total.item()])


def compile_a_graph():
    x = torch.arange(8.0, device=trainshed.torch.get_device())
    result = torch.compile(lambda x: (x * x + 1).sum(), fullgraph=True)(x)
    helpers.put("compiled", [result.device.type, result.item()])


def report_or_resume():
    if checkpoint := trainshed.get_checkpoint():
        with checkpoint.as_directory() as directory:
            saved = torch.load(pathlib.Path(directory, "tensor.pt"))
        helpers.put("resumed", [saved.device.type, saved.sum().item()])
        return
    tensor = torch.ones(2**22, device=trainshed.torch.get_device())
    with tempfile.TemporaryDirectory() as directory:
        torch.save(tensor, pathlib.Path(directory, "tensor.pt"))
        trainshed.report({"sum": tensor.sum()}, trainshed.Checkpoint(directory))
    raise RuntimeError("on purpose")
