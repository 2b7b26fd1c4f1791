"""A plain loop under real agents."""

import pathlib

import pytest

from tests.agent.conftest import pods  # noqa: F401
from tests.agent.workers.test_drains import NOTICE
from trainshed.runtime import local_run

PROGRAMS = pathlib.Path(__file__).with_name("programs")


@pytest.mark.parametrize("keep_paths", [None, ["first", "second"]], ids=["shared", "copied"])
async def test_kills_and_a_drain_lose_no_step_and_change_no_bit(pods, tmp_path, keep_paths):  # noqa: F811
    group = await pods.start(
        2,
        command=["python", "in_a_job.py"],
        files={name: (PROGRAMS / name).read_text() for name in ("in_a_job.py", "loops.py")},
        framework="torch",
        storage_path=str(tmp_path / "runs"),
        keep_paths=keep_paths,
        env=local_run.VARIABLES,
    )
    for attempt, victim in ((1, 1), (2, 0), (3, 1)):
        group.order_run(attempt)
        await group[victim].operator.wait_for(lambda s, n=attempt: s.attempt == n and s.failure)
        group.order_stop(attempt)
        await group.ended(attempt)
    group.order_run(4)
    for rank in (0, 1):
        await group.get(f"training-{rank}")
    for agent in group.agents:
        agent.operator.order("drain", 4, notice=NOTICE)
    await group[0].operator.wait_for(lambda state: state.drain == "step")
    group.put("draining")
    for agent in group.agents:
        await agent.operator.wait_for(lambda state: state.drained)
    await group.succeed(attempt=5)

    taken = [await group.get(f"taken-{attempt}-0") for attempt in range(1, 6)]
    assert [steps[0] for steps in taken] == [1, 3, 5, 8, taken[3][-1] + 1], group.logs()
    for rank in (0, 1):
        expected = await group.get(f"undisturbed-1-{rank}")
        assert await group.get(f"undisturbed-5-{rank}") == expected
        assert await group.get(f"disturbed-{rank}") == expected
    steps = (await group[0].operator.ended(5)).steps
    assert (steps.source, steps.step, steps.total, steps.warnings) == ("adapter", 14, 14, [])
    assert steps.checkpoint.path.endswith("second/loop-1/step-14")
    assert float(steps.metrics["loss"]) > 0
