"""Real drains of a program that has no line of ours, and never saves."""

import pytest

from tests.agent.workers.test_drains import drained, order_drain

LAUNCHER = ("torchrun", "--standalone", "--nproc_per_node=1")


async def drain(group):
    """Returns the steps that every rank has taken."""
    group.order_run()
    for rank in (0, 1):
        await group.get(f"training-{rank}")
    order_drain(group)
    await group[0].operator.wait_for(lambda state: state.drain == "step")
    group.put("draining")
    await drained(group)
    taken, _ = await group.get("first-1-0")
    assert (await group.get("first-1-1"))[0] == taken
    return taken


@pytest.mark.parametrize(
    ("command", "launch", "libraries"),
    [(("python",), "PerWorker", None), (LAUNCHER, "PerPod", "transformers-old")],
    ids=["newest", "oldest-under-a-launcher"],
)
async def test_a_drain_repeats_no_step_and_changes_no_bit(start, command, launch, libraries):
    group = await start(*command, "plain.py", count=2, launch=launch, libraries=libraries)
    taken = await drain(group)
    state = await group[0].operator.wait_for(lambda s: s.steps and s.steps.saved == taken[-1])
    assert (state.steps.source, state.steps.step, state.steps.total) == ("adapter", taken[-1], 12)
    assert {"loss", "learning_rate", "epoch"} <= state.steps.metrics.keys()
    assert state.steps.checkpoint.path.endswith(f"checkpoint-{taken[-1]}")
    assert not state.steps.warnings
    await group.succeed(attempt=2)
    assert taken + (await group.get("first-2-0"))[0] == list(range(1, 13))
    resumed, undisturbed = await group.get("digests")
    assert resumed == undisturbed


async def test_a_smaller_world_goes_on_from_the_same_sample(start):
    group = await start("python", "plain.py", count=2)
    taken = await drain(group)
    group.order_run(attempt=2, only=[0], world_size=1, pod_count=1)
    assert (await group[0].operator.ended(2)).succeeded, group.logs()
    later, seen = await group.get("first-2-0")
    assert taken + later == list(range(1, len(taken + later) + 1))
    for rank in (0, 1):
        seen += (await group.get(f"first-1-{rank}"))[1]
    assert sorted(seen) == sorted(2 * list(range(24)))


async def test_a_program_with_rays_callback_resumes_from_the_drains_later_step(start):
    group = await start(train_loop="reporting:main")
    group.order_run()
    await group.get("training")
    order_drain(group)
    await group[0].operator.wait_for(lambda state: state.drain == "step")
    group.put("draining")
    await drained(group)
    await group.succeed(attempt=2)
    taken, resumed, undisturbed = await group.get("end")
    assert taken[0] > 5
    assert resumed == undisturbed
