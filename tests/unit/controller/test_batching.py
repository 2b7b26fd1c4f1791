"""The simulation checks that batching is safe. These check that it saves what it should."""

import dataclasses

import pytest

from tests.unit.controller.world import World, started
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.controller import batching, plan
from trainshed_operator.controller.core.observation import Refusal


def steps(world, **options):
    return batching.steps(world.job, world.observe(), world.now, **options)


def writes(world, **options):
    """The state and the phase in each write, until the job is at rest."""
    written = []
    while (last := steps(world, **options)[-1]).status != world.status:
        written.append((last.status.state, last.status.controller.phase))
        world.act(world.store(last))
    return written


def can_wait(world):
    new = steps(world)[-1].status
    assert new != world.status
    return batching.can_wait(world.status, new)


@pytest.mark.parametrize(("hurried", "first"), [(False, "Initializing"), (True, "Scheduling")])
def test_only_a_hurried_start_leaves_out_initializing(hurried, first):
    world = World()
    assert writes(world, hurried=hurried)[0][0] == first
    assert len(world.pods) == 2


def test_a_restart_stores_each_state_and_each_order_and_no_more():
    world = started(maxFailures=1)
    world.fail(1)
    assert writes(world) == [
        ("Running", "Stopping"),
        ("Restarting", "Stopped"),
        ("Scheduling", "Launching"),
        ("Running", "Training"),
    ]


def test_a_refusal_counts_once_in_a_batch():
    world = World()
    world.store(steps(world, hurried=True)[-1])
    world.once = {"refusal": Refusal("quota", invalid=False)}
    taken = steps(world)
    assert (len(taken) > 1, taken[-1].status.controller.setbacks) == (True, 1)


def test_progress_can_wait_but_not_a_scripts_limits_nor_an_edit():
    world = started()
    progress = Progress(reports=1, metrics={"loss": "1"}, checkpoint=CheckpointSummary(path="/a"))
    world.tell(world.name(0), progress=progress)
    assert can_wait(world)
    limits = dataclasses.replace(progress, failure_limits={"max_failures": 1})
    world.tell(world.name(0), progress=limits)
    assert not can_wait(world)
    world.settle()
    world.edit(ttlSecondsAfterFinished=1)
    assert not can_wait(world)


def test_that_pods_exist_can_wait_only_until_the_launch():
    world = World()
    world.act(world.store(steps(world, hurried=True)[-1]))
    assert can_wait(world)
    world.start()
    world.edit(scalingConfig={"sparePods": 1})
    (creation,) = world.store(steps(world)[-1])
    assert isinstance(creation, plan.CreatePod)
    world.act([creation])
    assert not can_wait(world)
