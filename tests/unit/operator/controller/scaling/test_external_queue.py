from tests.unit.operator.controller.world import NODE_LOST, START_TIMEOUT_S, World
from trainshed_operator.controller.core.observation import Refusal, Stage
from trainshed_operator.controller.core.reasons import Reason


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
    world = queued(exact_count=True)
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
    world = queued(exact_count=True)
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
    world = queued(exact_count=True)
    world.start()
    world.resize(3, 4)
    world.revision, world.queueing["conflict"] = "second", "no elastic jobs"
    status = world.wait(600)
    assert (status.state, status.reason, world.notices) == ("Running", "Unsupported", {})
    world.resize(3)
    del world.queueing["conflict"]
    assert world.settle().state == "Resizing"


def test_a_node_stays_avoided_however_long_a_pod_is_gated():
    world = queued(exact_count=True)
    world.start()
    world.lose(world.name(1), NODE_LOST)
    world.settle()
    world.change(world.name(1), gated=True, obstacle="Scheduling is blocked")
    world.wait(600)
    world.change(world.name(1), gated=False)
    world.turn_down()
    assert world.wait(59).avoided_nodes[0].strict
    assert not world.wait(1).avoided_nodes[0].strict
