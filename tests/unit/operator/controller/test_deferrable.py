"""The simulation checks that deferring a write is safe. These check which ones are deferred."""

import dataclasses

from tests.unit.operator.controller.world import World, started
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.controller import deferrable, machine, plan


def step(world):
    return machine.step(world.job, world.observe(), world.now)


def can_wait(world):
    new = step(world).status
    assert new != world.status
    return deferrable.is_only_progress(world.status, new)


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
    while not world.pods:
        world.act(world.store(step(world)))
    assert can_wait(world)
    world.start()
    world.edit(scalingConfig={"sparePods": 1})
    (creation,) = world.store(step(world))
    assert isinstance(creation, plan.CreatePod)
    world.act([creation])
    assert not can_wait(world)
