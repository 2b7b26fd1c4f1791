"""Real torch in pods that were given GPUs. No device exists."""

from tests.agent.conftest import pods
from trainshed.protocol import gpus

__all__ = ["pods"]

ASKS_FOR_NCCL = """
    import helpers, torch.distributed as dist
    dist.init_process_group("nccl")
    helpers.put("backend", dist.get_backend())
    dist.destroy_process_group()
"""


async def test_workers_on_mig_slices_get_gloo(pods):
    group = await pods.script(ASKS_FOR_NCCL, 2, env={gpus.VARIABLE: "1 nvidia.com/mig-1g.10gb"})
    await group.succeed()
    assert await group.get("backend") == "gloo"
    [warning] = (await group.ended())[0].steps.warnings
    assert "NCCL does not support MIG" in warning


async def test_a_worker_that_starts_a_rank_for_each_gpu_tells_them_their_number(pods):
    source = "import helpers, os; helpers.put(os.environ['RANK'], os.environ['PET_NPROC_PER_NODE'])"
    command = ["sh", "-c", "torchrun --nproc-per-node=2 train.py"]
    group = await pods.start(files={"train.py": source}, command=command, gpus_per_worker=2)
    await group.succeed()
    assert [await group.get(rank) for rank in "01"] == ["2", "2"]
