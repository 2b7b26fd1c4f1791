"""Pods that exchange their ranks between attempts, under real agents."""

import pytest

from tests.agent import harness
from tests.agent.conftest import pods, run
from tests.agent.workdir.test_copies import PROGRAM
from tests.agent.workdir.test_work_dir import WAYS, start

__all__ = ["pods", "run", "start"]


@pytest.mark.parametrize("order", [(1, 0), (2, 0, 1)], ids=str)
async def test_files_that_storage_lacks_yet_reach_every_rank_and_then_storage(start, run, order):
    group = await start(PROGRAM, count=len(order), **WAYS["mirror"])
    await group.run(1)

    moved = harness.Group([group[index] for index in order], group.job, group.shared)
    await moved.succeed(2)

    for rank, agent in enumerate(moved.agents):
        assert await group.get(f"saw-2-{rank}") == [40, 2, 1]
        await agent.operator.wait_for(
            lambda state: state.work_dir.durable_step == 20 and not state.work_dir.behind
        )
    assert len(list((run / "workdir/out").iterdir())) == 40
