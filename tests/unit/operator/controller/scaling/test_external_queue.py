import pytest

from tests.unit.operator.controller.world import EVICTED, NODE_LOST, START_TIMEOUT_S, World
from trainshed_operator.controller import plan
from trainshed_operator.controller.core.observation import Refusal, Stage
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.verdict import Verdict
from trainshed_operator.controller.scaling import external_queue


def queued(**queueing):
    world = World()
    world.queueing = {"held": True, **queueing}
    return world


def test_a_held_group_waits_without_limit_and_says_for_what():
    world = queued()
    status = world.wait(10 * START_TIMEOUT_S)
    assert (status.state, status.failures.controller, len(world.created)) == ("Scheduling", 0, 2)
    world.once = {"queue_message": "no quota"}
    world.write()
    assert (world.status.reason, world.status.message) == ("Queued", "0 of 2 pods ready: no quota")


def test_an_admitted_group_whose_agent_is_unreachable_still_times_out():
    world = queued()
    world.settle()
    world.boot_all()
    world.cut_off(world.name(1))
    assert world.wait(START_TIMEOUT_S + 1).failures.controller == 1


def test_an_exact_count_is_never_exceeded_by_a_replacement():
    world = queued(exact_count=2)
    world.start()
    leaving = world.name(1)
    world.evict(leaving)
    assert world.settle().state == "Preempting"
    world.reach_checkpoint()
    world.change(leaving, has_running_sidecar=True)
    assert f"until pod {leaving} has ended" in world.settle().message
    assert len(world.created) == 2
    world.change(leaving, stage=Stage.ENDED)
    status = world.start()
    assert (status.state, status.attempt, len(world.created)) == ("Running", 2, 3)


def test_spares_asked_of_a_running_job_are_declined_in_its_status():
    world = queued(exact_count=2)
    world.start()
    world.edit(scalingConfig={"sparePods": 1})
    world.queueing["conflict"] = "no spares"
    status = world.settle()
    assert (status.state, status.reason, len(world.created)) == ("Running", "Unsupported", 2)
    assert status.message.endswith("but no spares")


def test_an_api_error_is_told_and_costs_no_pod():
    world = World()
    world.settle()
    world.vanish(world.name(1))
    world.settle()
    kept = world.name(0)
    world.once = {"refusal": Refusal("etcd is full", invalid=False, reason=Reason.API_ERROR)}
    world.write()
    assert (world.status.reason, world.status.message) == ("ApiError", "Etcd is full")
    assert world.name(0) == kept


def test_a_size_that_the_queue_cannot_serve_stops_no_worker():
    world = queued(exact_count=2)
    world.start()
    world.resize(3, 4)
    world.revision, world.queueing["conflict"] = "second", "no elastic jobs"
    status = world.wait(600)
    assert (status.state, status.reason, world.notices) == ("Running", "Unsupported", {})
    world.resize(3)
    del world.queueing["conflict"]
    assert world.settle().state == "Resizing"


def test_a_node_stays_avoided_however_long_a_pod_is_gated():
    world = queued(exact_count=2)
    world.start()
    world.lose(world.name(1), NODE_LOST)
    world.settle()
    world.change(world.name(1), gated=True, obstacle="Scheduling is blocked")
    world.wait(600)
    world.change(world.name(1), gated=False)
    world.turn_down()
    assert world.wait(59).avoided_nodes[0].strict
    assert not world.wait(1).avoided_nodes[0].strict


class Seated(World):
    """New pods are gated, and in the groups that the operator would put them in."""

    def __init__(self, **scaling_config):
        super().__init__()
        self.queueing, self.verdict = {"held": True, "exact_count": 2}, Verdict()
        self.edit(scalingConfig={"elasticResizeMonitorIntervalS": 0} | scaling_config)

    def observe(self):
        self.once["verdict"] = self.verdict
        return super().observe()

    def act(self, actions):
        lone = external_queue.lone_groups(self.job, self.observe())
        new = [a.name for a in actions if isinstance(a, plan.CreatePod) and a.name not in self.pods]
        super().act(actions)
        for name in new:
            groups = (("kueue", lone.get(name, "shared")),)
            self.change(name, groups=groups, gated=True, obstacle="Scheduling is blocked")

    def boot(self, name, node="node"):
        self.change(name, gated=False)
        super().boot(name, node)

    def seats(self):
        """How many pods are in the group, and how many are alone."""
        shared = sum(pod.groups == (("kueue", "shared"),) for pod in self.pods.values())
        return shared, len(self.pods) - shared

    def replace(self, slot):
        self.lose(self.name(slot), EVICTED)
        return self.settle()


ELASTIC = {"numWorkers": None, "minWorkers": 2, "maxWorkers": 4}


def test_a_gated_pod_is_no_sign_of_trouble():
    assert Seated().settle().reason == "Queued"


def test_no_pod_queues_alone_before_the_group_is_admitted():
    world = Seated(**ELASTIC)
    world.wait(60)
    assert world.seats() == (2, 0)
    world.start()
    assert world.seats() == (2, 2)


@pytest.mark.parametrize("sizes", [{"sparePods": 1}, ELASTIC])
def test_a_pod_that_waits_alone_never_takes_a_lost_pods_slot(sizes):
    world = Seated(**sizes)
    world.start()
    world.wait(5)
    world.replace(1)
    assert world.pods[world.name(1)].groups == (("kueue", "shared"),)


def test_the_group_stays_whole_when_no_spare_is_wanted_any_more():
    world = Seated(sparePods=1)
    world.start()
    world.start()
    world.replace(1)
    world.edit(scalingConfig={"sparePods": 0})
    world.start()
    assert world.seats() == (2, 1)
    world.fail(0)
    world.edit(runConfig={"failureConfig": {"maxFailures": 1}})
    assert world.settle().state == "Running"
    assert world.seats() == (2, 0)


def test_a_job_shrinks_by_the_pods_that_queued_alone():
    world = Seated(**ELASTIC)
    world.start()
    assert world.start().workers == 4
    world.replace(0)
    world.start()
    world.reach_checkpoint()
    assert world.settle().workers == 4
    world.resize(2)
    world.settle()
    world.reach_checkpoint()
    assert (world.settle().workers, world.seats()) == (2, (2, 0))


def test_a_node_is_avoided_only_while_the_queue_finds_other_room():
    world = Seated()
    world.start()
    world.lose(world.name(1), NODE_LOST)
    world.settle()
    world.verdict = Verdict(unadmitted=True, cramped=True)
    assert world.wait(59).avoided_nodes[0].strict
    status = world.wait(1)
    assert (status.avoided_nodes[0].strict, status.controller.pods.requeues) == (False, 1)
