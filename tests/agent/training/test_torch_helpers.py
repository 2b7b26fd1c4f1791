"""`trainshed.torch`, and tensors as metrics."""

SOURCE = """
import torch
import trainshed
from helpers import put
from torch.utils.data import DataLoader, TensorDataset

def main():
    rank = trainshed.get_context().get_world_rank()
    torch.manual_seed(rank)
    model = trainshed.torch.prepare_model(torch.nn.Linear(1, 1))
    data = TensorDataset(torch.arange(8.0).unsqueeze(1))
    loader = trainshed.torch.prepare_data_loader(DataLoader(data, batch_size=2, shuffle=True))
    loader.sampler.set_epoch(1)
    seen = []
    for (batch,) in loader:
        loss = model(batch).sum()
        loss.backward()
        seen += batch.flatten().tolist()
    gradient = model.module.weight.grad.item()
    put(f"rank-{rank}", [seen, len(loader), gradient, str(trainshed.torch.get_device())])
    trainshed.report({"weights": torch.zeros(2, 3), "loss": loss * 0 + 0.5})
    return torch.tensor([1, 2])
"""


async def test_ranks_share_the_data_and_the_gradients(pods):
    group = await pods.function(SOURCE, workers_per_pod=2, framework="torch")
    await group.succeed()
    first, second = await group.get("rank-0"), await group.get("rank-1")
    assert sorted(first[0] + second[0]) == list(range(8))
    assert first[1:] == second[1:] == [2, sum(range(8)) / 2, "cpu"]
    [state] = await group.ended()
    assert list(state.progress.metrics.items()) == [
        ("loss", "0.5"),
        ("weights", "<Tensor of shape (2, 3)>"),
    ]
    assert state.progress.return_value == "[1, 2]"
