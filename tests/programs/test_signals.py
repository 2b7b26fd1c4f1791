"""Real torch under real agents, with no cluster: who gets SIGTERM, and who is waited for."""

import textwrap

import pytest

from tests.agent import harness
from tests.agent.conftest import pods, run
from tests.agent.programs import program
from tests.agent.worker.test_under_shell import SAVES_WHEN_ASKED
from tests.agent.workers.test_drains import drained, order_drain
from tests.agent.workers.test_stopping import agent_with

__all__ = ["pods", "run"]

SPAWNS_LOADERS = """
    import signal, time, helpers, torch
    def train(rank):
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
        batches = iter(torch.utils.data.DataLoader(
            range(10**6), num_workers=1, multiprocessing_context="fork"
        ))
        while not asked:
            helpers.put(f"step-{rank}", next(batches).item())
        helpers.put(f"saved-{rank}", [next(batches).item() for _ in range(10)])
    if __name__ == "__main__":
        torch.multiprocessing.spawn(train, nprocs=2) if SPAWNS else train(0)
"""


@pytest.mark.parametrize("ranks", [1, 2])
async def test_loaders_outlive_a_drains_sigterm_under_a_shell_and_under_spawn(pods, ranks):
    files = {"train.py": SPAWNS_LOADERS.replace("SPAWNS", str(ranks > 1))}
    group = await pods.start(files=files, command=["sh", "-c", "echo starting && python train.py"])
    group.order_run()
    for rank in range(ranks):
        await group.get(f"step-{rank}")
    order_drain(group)
    await drained(group)
    assert len(list(group.shared.glob("saved-*"))) == ranks, group.logs()


async def test_once_rank_0_trains_another_rank_may_be_the_first_to_ask_for_its_checkpoint(
    pods, run
):
    source = """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        if RANK == 1:
            put("resumed", read(trainshed.get_checkpoint()))
        dist.barrier()
        dist.destroy_process_group()
    """
    files, command = {"train.py": program(source)}, ["sh", "-c", "python -c pass; python train.py"]
    group = await pods.start(2, files=files, command=command, storage_path=str(run.parent))
    await group.succeed()
    assert await group.get("resumed") is None


async def test_the_ranks_of_a_real_torchrun_get_sigterm_alone_and_cannot_fail_unseen(pods):
    source = textwrap.dedent(SAVES_WHEN_ASKED).replace('"training"', "os.environ['RANK']")
    files = {"train.py": f"import os; assert not os.path.exists('broken')\n{source}", "scratch": ""}
    command = ["sh", "-c", "torchrun train.py | tee log"]
    group = await pods.start(files=files, command=command, launch="PerPod", workers_per_pod=2)
    group.order_run()
    await group.get("0"), await group.get("1")
    order_drain(group)
    await group.get("asked")
    group.put("save")
    await drained(group)
    await harness.until(lambda: group[0].log().count("SAVED") == 2, group.logs)

    (group[0].root / "scratch" / "work" / "broken").touch()
    [state] = await group.run(attempt=2)
    assert state.failure.summary == "exited with code 1"
    assert "ChildFailedError" in state.failure.detail


async def test_a_rank_in_a_torch_collective_is_not_waited_for_though_it_has_a_handler(pods):
    source = """
        import signal, helpers, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        signal.signal(signal.SIGTERM, lambda *_: dist.broadcast(torch.ones(1), 0))  # Lightning's
        helpers.put(f"ready-{dist.get_rank()}")
        dist.barrier() if dist.get_rank() == 0 else helpers.get("never")
    """
    group = await pods.script(source, 2, python=agent_with(1000))
    group.order_run()
    await group.get("ready-0"), await group.get("ready-1")
    group[0].operator.order("stop", 1)  # rank 1 is as good as cut off
    assert (await group[0].operator.ended()).failure is None


async def test_a_real_torchrun_ends_with_the_code_of_the_rank_that_failed_first(pods):
    source = """
        import os, helpers
        if os.environ["RANK"] == "1":
            helpers.get("waiting")
            exit(42)
        os.write(2, b"RuntimeError: gloo: Connection closed by peer\\n")
        helpers.put("waiting")
        helpers.get("never")
    """
    files, command = {"train.py": textwrap.dedent(source)}, ["sh", "-c", "torchrun train.py"]
    group = await pods.start(files=files, command=command, launch="PerPod", workers_per_pod=2)
    [state] = await group.run()
    assert (state.failure.summary, state.failure.collateral) == ("exited with code 42", False)
