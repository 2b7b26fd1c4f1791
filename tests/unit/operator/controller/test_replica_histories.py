"""Random faults against a job with replica groups."""

import random

import pytest

from tests.unit.operator.controller.audit import Audit
from tests.unit.operator.controller.world import EVICTED, NODE_LOST, OOM_KILLED, Replicated
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.observation import Stage


class Audited(Replicated):
    def __init__(self, **options):
        self.audit = Audit()
        super().__init__(**options)

    def write(self, observation=None):
        before = self.status
        actions = super().write(observation)
        self.audit.check(before, self.status, self.now)
        return actions


def strike(world, chance):
    """Returns whether there was a pod to strike."""
    slot = chance.randrange(world.status.workers or 1)
    name = world.name(slot)
    if name not in world.pods or world.pods[name].stage is not Stage.RUNNING:
        return False
    fault = chance.choice(
        ["fail", "fail", "evict", "vanish", "kill_sidecar", EVICTED, NODE_LOST, OOM_KILLED]
    )
    pods = world.status.controller.pods
    if fault == "vanish" and not pod_set.has_existed(pods, pod_set.pod_id(pods, slot)):
        return False  # in the operator, the cache's tombstone covers this moment
    if fault == "fail":
        if world.agents[name].state.phase == "running":
            world.fail(slot)
    elif isinstance(fault, str):
        getattr(world, fault)(name)
    else:
        world.lose(name, fault)
    return True


def let_pods_work(world):
    world.boot_all()
    world.reach_checkpoint()
    for name, pod in list(world.pods.items()):
        if pod.deleted_by and (
            name not in world.agents or world.agents[name].state.phase != "running"
        ):
            world.vanish(name)
        elif name in world.agents and world.agents[name].state.phase == "running":
            world.tell(name, in_step=True)


@pytest.mark.parametrize("seed", range(60))
def test_every_history_ends_with_all_groups_training_under_one_lighthouse(seed):
    chance = random.Random(seed)
    world = Audited(groups=chance.randint(1, 4), pods=chance.randint(1, 2))
    world.edit(scalingConfig={"sparePods": chance.randint(0, 1)})
    faults = 0
    for _ in range(60):
        match chance.randrange(12):
            case 0 | 1:
                faults += strike(world, chance)
            case 2:
                let_pods_work(world)
            case 3:
                world.settle()
                trains = world.status.controller.phase == "Training"
                world.wait(seconds := chance.choice([0.5, 3, 30]))
                if trains:
                    world.take_steps(1, step_s=seconds / 2)
            case 4:
                world.write()  # and the operator crashes
            case 5 if chance.random() < 0.2:
                world.edit(suspend=not world.job.spec.suspend)
            case _:
                world.act(world.write())

    world.edit(suspend=False)
    for _ in range(6):
        world.wait(60)
        let_pods_work(world)
    status = world.settle()
    assert (status.reason, all(world.running())) == ("Running", True)
    lighthouses = {world.order(slot).lighthouse for slot in range(status.workers)}
    assert [one.pod in map(world.name, range(status.workers)) for one in lighthouses] == [True]
    assert sum(count for _, count in status.failures) <= faults
    assert len(set(world.created)) == len(world.created)
    world.succeed()
    assert world.settle().state == "Finished"
