import dataclasses

import pytest

from tests.unit.operator.controller.world import SIDECAR_DEAD, Replicated, World, exit_rule, started
from trainshed.protocol.messages import Files, WorkDir
from trainshed_operator.api.status import Failures
from trainshed_operator.controller.core.observation import NodeNotice
from trainshed_operator.workers.observing import node_notices, pod_status

MODEL = Files(count=1, size=100, paths=["model.pt"])


def with_sidecars(**limits):
    world = started(**limits)
    for name in world.pods:
        world.change(name, has_running_sidecar=True)
    return world


def test_its_pod_is_replaced_and_its_node_never_blamed():
    world = with_sidecars(maxFailures=-1)
    kept = world.name(0)
    for _ in range(3):
        world.kill_sidecar(broken := world.name(1))
        world.wait(30)
        world.boot_all("the same")
        world.kill_sidecar(world.name(1))  # and once before the workers start
        world.wait(30)
        world.boot_all("the same")
        assert (world.settle().state, broken in world.pods) == ("Running", False)
    assert (world.name(0), world.status.avoided_nodes) == (kept, None)
    assert world.status.failures == Failures(worker=3, controller=3)
    assert world.status.last_failure.message.endswith("has a dead sidecar\noops")


def test_a_replica_groups_node_is_not_blamed_either():
    world = Replicated()
    for _ in range(4):
        world.kill_sidecar(world.name(1))
        world.wait(30)
        world.boot_all("the same")
        world.wait(30)
    assert (world.running(), world.status.avoided_nodes) == ([1, 5, 1], None)


def test_the_pods_workers_get_their_time_to_stop():
    world = with_sidecars(maxFailures=1)
    world.kill_sidecar(broken := world.name(1))
    world.deaf.add(broken)
    assert (world.wait(30).controller.phase, world.name(1)) == ("Stopping", broken)
    world.deaf.clear()
    assert world.settle().last_failure.reason == "SidecarFailed"


def test_storage_that_the_sidecar_served_is_not_waited_for():
    world = with_sidecars(maxFailures=1)
    world.kill_sidecar(broken := world.name(1))
    stuck = WorkDir(stage="saving", behind=True, problem="cannot reach its mount")
    world.tell(broken, work_dir=stuck)
    world.wait(100)
    assert (world.start().attempt, broken in world.pods) == (2, False)


@pytest.mark.parametrize("limit", [0, 1, 5])
def test_it_costs_one_failure_though_the_kubelet_tells_of_it_late(limit):
    world = with_sidecars(maxFailures=limit)
    for _ in range(4):
        world.fail(1, "raised ConnectionRefusedError")
        world.wait(1)
    assert world.status.attempt == min(limit + 1, 2), "the first restart waits for nothing"
    world.kill_sidecar(world.name(1))
    world.wait(30)
    status = world.start()
    assert (status.last_failure.reason, status.failures) == ("SidecarFailed", Failures(worker=1))
    assert status.state == ("Running" if limit else "Errored")


def test_a_native_one_that_is_down_is_blamed_only_once_a_worker_fails():
    world = started()
    world.change(world.name(1), suspect=SIDECAR_DEAD)
    assert world.wait(30).state == "Running"
    world.fail(1)
    assert world.wait(30).reason == "SidecarFailed"


def test_one_that_ends_with_its_host_is_a_preemption():
    world = with_sidecars()
    world.tell(world.name(1), phase="terminating")
    world.kill_sidecar(world.name(1))
    assert world.wait(300).failures == Failures(preemption=1)


def test_one_that_dies_after_the_workers_have_finished_is_no_fault():
    world = with_sidecars()
    world.succeed(1)
    world.change(world.name(1), loss=dataclasses.replace(SIDECAR_DEAD, exit_code=1))
    world.wait(30)
    world.succeed(0)
    assert (world.wait(30).state, world.status.failures) == ("Finished", Failures())


def with_files(**limits):
    world = with_sidecars(**limits)
    world.tell(holder := world.name(1), work_dir=WorkDir(unsaved=MODEL))
    world.settle()
    world.kill_sidecar(holder)
    return world, holder


def test_a_job_of_the_release_outlives_its_sidecars_as_it_did():
    world = World(maxFailures=1)
    world.agent = None
    world.start()
    world.agent = "upgraded"
    world.kill_sidecar(kept := world.name(1))
    assert f"pod {kept} has a dead sidecar" in world.wait(600).message
    world.fail(1)
    world.evict(world.name(0))
    world.wait(30)
    world.boot_all()
    world.kill_sidecar(world.name(0))  # the new pod's dies as well
    status = world.wait(600)
    assert (status.state, status.attempt, world.name(1)) == ("Running", 2, kept)
    assert status.failures == Failures(preemption=1)


def test_a_job_of_the_release_restarts_beside_a_sidecar_that_never_started():
    world = World(maxFailures=1)
    world.agent = None
    world.start()
    world.change(world.name(1), stuck_on="ImagePullBackOff")
    world.fail(0)
    assert world.wait(1).attempt == 2


def test_a_pod_with_files_trains_on_even_before_a_new_operator_has_heard_it():
    world, holder = with_files()
    assert f"pod {holder} has a dead sidecar" in world.wait(600).message
    world.agents, world.watched_since = {}, world.now
    status = world.wait(1)
    assert (status.controller.phase, status.attempt, status.lost_files) == ("Training", 1, None)


def test_a_pod_with_files_is_kept_through_anothers_failure_but_not_its_own():
    world, holder = with_files(maxFailures=2)
    world.fail(0)
    assert (world.wait(30).attempt, world.name(1)) == (2, holder)
    world.fail(1)
    status = world.wait(30)
    assert (status.last_failure.reason, holder in world.pods) == ("SidecarFailed", False)
    assert status.lost_files.paths == MODEL.paths


def test_a_final_exit_code_ends_a_job_whatever_its_pod_holds():
    world, _ = with_files()
    world.edit(podFailurePolicy={"rules": [exit_rule("FailJob", 7, container="side")]})
    status = world.wait(30)
    assert (status.state, status.lost_files.paths) == ("Errored", MODEL.paths)


@pytest.mark.parametrize("fails", [False, True])
def test_a_deferred_save_is_waited_for_and_named_if_it_fails(fails):
    world = with_sidecars(maxFailures=1)
    world.kill_sidecar(broken := world.name(1))
    world.tell(broken, work_dir=WorkDir(behind=True))
    world.wait(600)
    assert broken in world.pods
    failed = WorkDir(behind=True, problem="cannot reach its mount", unsaved=MODEL)
    world.tell(broken, work_dir=failed if fails else WorkDir())
    status = world.start()
    assert (status.attempt, broken in world.pods) == (2, False)
    assert (status.lost_files and status.lost_files.paths) == (MODEL.paths if fails else None)


def test_a_dead_sidecar_hides_no_preemption():
    world, holder = with_files()
    pod = world.pods[holder]
    assert pod_status.gone(pod).loss.is_preemption
    assert holder in node_notices.reclaimed(world.pods, {pod.node: NodeNotice(120, world.now)})
