"""Pods that have a node and do not start."""

import pytest

from tests.unit.operator.controller.world import (
    EVICTED,
    START_TIMEOUT_S,
    Replicated,
    World,
    started,
)
from trainshed_operator.api.status import Failures
from trainshed_operator.controller.core import pulls
from trainshed_operator.controller.core.observation import Stage


def tries_until_the_end(world, strike, seconds=31):
    for tries in range(30):
        if world.wait(seconds).state == "Errored":
            return tries
        for name in world.unplaced():
            strike(name)
            world.settle()
    return None


def avoided(world):
    return {node.name: node.strict for node in world.status.avoided_nodes or ()}


@pytest.mark.parametrize(
    ("limits", "tries"),
    [
        ({}, 4),
        ({"maxStartFailures": 1}, 2),
        ({"maxStartFailures": -1}, None),
        ({"controllerFailureLimit": 6}, 7),
        ({"controllerFailureLimit": -1}, None),
    ],
)
def test_an_init_container_that_keeps_failing_ends_the_job(limits, tries):
    world = World(1, **limits)
    assert tries_until_the_end(world, world.fail_init) == tries
    assert world.status.last_failure.message.endswith("no data")
    assert avoided(world) == {}


def test_a_job_that_has_run_is_more_patient():
    world = started(1)
    world.lose(world.name(0), EVICTED)
    assert tries_until_the_end(world, world.fail_init) == 11
    assert world.status.message.endswith("(maxStartFailures is 10)")


def test_many_pods_that_each_fail_once_are_one_try():
    world = World(8)
    world.settle()
    for name in world.unplaced():
        world.fail_init(name, f"node of {name}")
        world.wait(31)
    assert (world.start().state, world.status.controller.failed_starts) == ("Running", None)


def test_a_node_where_alone_the_init_container_fails_is_left():
    world = World()
    world.settle()
    world.boot(world.name(0), "good")
    for expected in ({}, {"bad": True}):
        world.fail_init(world.name(1), "bad")
        world.wait(31)
        assert avoided(world) == expected


def one_stuck(reason="ImagePullBackOff", **limits):
    world = World(**limits)
    world.settle()
    world.boot(world.name(0), "good")
    world.stick(world.name(1), "bad", reason)
    return world


def test_a_node_that_alone_cannot_pull_is_left_at_no_cost():
    world = one_stuck(controllerFailureLimit=0)
    kept, stuck = world.name(0), world.name(1)
    assert (world.wait(59).reason, world.name(1)) == ("PodStuck", stuck)
    world.wait(1)
    assert (world.name(0), stuck in world.pods, avoided(world)) == (kept, False, {"bad": True})
    assert (world.start().state, world.status.failures) == ("Running", Failures())


def test_with_no_other_node_the_group_is_released_and_in_the_end_given_up():
    world = one_stuck()
    first = world.name(0)
    for _ in range(100):
        if world.wait(61).state == "Errored":
            break
        if world.name(0) in world.unplaced():
            world.boot(world.name(0), "good")
        if world.name(1) in world.unplaced() and not avoided(world).get("bad"):
            world.stick(world.name(1), "bad")
    assert (world.status.state, world.status.failures) == ("Errored", Failures(controller=4))
    assert first not in world.pods
    assert {pod.stage for pod in world.pods.values()} <= {Stage.ENDED}


@pytest.mark.parametrize("scaling", [{}, {"numWorkers": None, "minWorkers": 2, "maxWorkers": 2}])
@pytest.mark.parametrize("reason", ["ErrImagePull", "CreateContainerConfigError", "FailedMount"])
def test_pods_that_start_nowhere_end_the_job_and_blame_no_node(reason, scaling):
    world = World()
    world.edit(scalingConfig=scaling)

    def strike(name):
        world.stick(name, f"node of {name}", reason)

    assert tries_until_the_end(world, strike, START_TIMEOUT_S + 31) == 4
    assert f"cannot start: {reason} (maxStartFailures is 3)" in world.status.message
    assert (world.pods, avoided(world)) == ({}, {})


def test_a_lone_pod_tries_another_node_and_forgives_one_that_starts_it():
    world = World(1)
    world.settle()
    world.stick(world.name(0), "first")
    world.wait(START_TIMEOUT_S + 31)
    assert avoided(world) == {"first": False}
    world.boot_all("first")
    assert (world.settle().state, avoided(world)) == ("Running", {})


@pytest.mark.parametrize("failed_before", [False, True])
def test_a_slow_pull_costs_nothing(failed_before):
    world = one_stuck(controllerFailureLimit=0)
    world.wait(10)
    if not failed_before:
        world.change(world.name(1), obstacle=None, stuck_on=None)
    world.change(world.name(1), activity=pulls.PULLING)
    world.wait(10 * START_TIMEOUT_S)
    assert (world.start().state, len(world.created)) == ("Running", 2)


def test_no_worker_starts_beside_a_sidecar_that_cannot():
    world = World(1)
    world.settle()
    world.boot_all()
    world.change(world.name(0), stuck_on="ErrImagePull", obstacle="container side: ErrImagePull")
    assert (world.wait(30).attempt, world.status.reason) == (0, "PodStuck")
    assert "container side" in world.wait(START_TIMEOUT_S).last_failure.message


@pytest.mark.parametrize(("reason", "charged"), [("ErrImagePull", 0), ("FailedMount", 1)])
def test_a_replica_groups_new_pod_is_given_up_while_the_others_train(reason, charged):
    world = Replicated(pods=2)
    world.lose(world.name(2), EVICTED)
    world.wait(30)
    kept = world.name(3)
    world.stick(stuck := world.name(2), "bad", reason)
    world.wait(START_TIMEOUT_S + 31)
    assert (stuck in world.pods, world.status.failures.controller) == (False, charged)
    assert not (charged and kept in world.pods)
    world.start()
    assert world.running() == [1, 1, 2, 2, 1, 1]


def test_a_spare_that_cannot_start_is_made_anew_elsewhere():
    world = started()
    world.edit(scalingConfig={"sparePods": 1})
    world.settle()
    [stuck] = world.unplaced()
    world.stick(stuck, "bad")
    world.wait(80)
    assert (stuck in world.pods, len(world.unplaced()), avoided(world)) == (False, 1, {"bad": True})
    assert (world.status.attempt, world.status.failures) == (1, Failures())
