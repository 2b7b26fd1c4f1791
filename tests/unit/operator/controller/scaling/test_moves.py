"""Getting off unhealthy nodes."""

from tests.unit.operator.controller.world import EVICTED, World, started
from trainshed.protocol.messages import CheckpointSummary, Files, Progress, WorkDir
from trainshed.protocol.steps import Saves
from trainshed_operator.api.status import AvoidedNode, Failures
from trainshed_operator.controller.admission import fit
from trainshed_operator.controller.core.observation import Ailment
from trainshed_operator.workers.observing import node_health


def sicken(world, slot=1):
    node = world.pods[world.name(slot)].node
    world.sicken(node)
    world.settle()
    return node


def report_a_checkpoint(world):
    world.tell(world.name(0), progress=Progress(reports=1, checkpoint=CheckpointSummary(path="a")))
    world.wait(5)


def nodes(world):
    return [world.pods[world.name(slot)].node for slot in range(world.status.controller.pods.count)]


def move(world, node=None):
    world.boot_all(node)
    assert world.settle().drain.reason == "Move"
    world.reach_checkpoint()
    return world.settle()


def test_the_job_drains_once_a_replacement_is_ready_and_pays_nothing():
    world = started(maxFailures=0, maxPreemptionFailures=0)
    kept, sick = world.name(0), sicken(world)
    assert (world.status.drain, len(world.unplaced())) == (None, 1)
    status = move(world, "sound")
    assert (status.state, status.attempt, status.failures) == ("Running", 2, Failures())
    assert (world.name(0), nodes(world)[1], len(world.pods)) == (kept, "sound", 2)
    assert [(node.name, node.strict) for node in status.avoided_nodes] == [(sick, True)]
    world.ailments.clear()
    assert world.settle().avoided_nodes is None


def unheard(world):
    ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": world.now.isoformat()}
    key = "node.kubernetes.io/unreachable"
    taints = [{"key": key, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    return node_health.of_node({"spec": {"taints": taints}, "status": {"conditions": [ready]}})


def test_nodes_that_go_unheard_for_a_moment_are_not_left_but_a_silent_one_is():
    world = started()
    recovering, silent = nodes(world)
    world.ailments = dict.fromkeys((recovering, silent), unheard(world))
    assert (world.wait(119).avoided_nodes, world.unplaced()) == (None, [])
    del world.ailments[recovering]
    assert [node.name for node in world.wait(2).avoided_nodes] == [silent]
    assert len(world.unplaced()) == 1
    status = move(world, "sound")
    assert (status.attempt, nodes(world)) == (2, [recovering, "sound"])
    assert [node.name for node in status.avoided_nodes] == [silent]


def test_a_new_operator_goes_on_leaving_a_silent_node():
    world = started()
    world.ailments[nodes(world)[1]] = unheard(world)
    world.wait(121)
    [replacement] = world.unplaced()
    world.watched_since = world.now
    world.settle()
    assert world.unplaced() == [replacement]


def test_a_sick_node_that_falls_silent_has_not_recovered():
    world = started()
    sick = sicken(world)
    [replacement] = world.unplaced()
    world.ailments[sick] = unheard(world)
    world.settle()
    assert world.unplaced() == [replacement]
    assert [node.name for node in move(world, "sound").avoided_nodes] == [sick]


def test_with_nowhere_to_go_it_trains_on_also_after_a_failure():
    world = started(maxFailures=1)
    report_a_checkpoint(world)
    pod, sick = world.name(1), sicken(world)
    world.turn_down()
    status = world.wait(3600)
    assert (status.attempt, status.drain, world.wake_at) == (1, None, None)
    assert f"leaving {sick} (it is unhealthy: its condition KernelDeadlock" in status.message
    assert "Insufficient gpu" in status.message
    world.fail(0)
    assert (world.settle().state, world.status.attempt, world.name(1)) == ("Running", 2, pod)


def test_a_program_that_saves_nothing_keeps_its_hours_of_work_and_moves_at_its_next_restart():
    world = started(maxFailures=1)
    world.train(3600)
    sick = sicken(world)
    assert (world.unplaced(), world.status.drain) == ([], None)
    assert "until the next restart, as the program has saved nothing" in world.status.message
    world.fail(0)
    assert world.start().attempt == 2
    assert sick not in nodes(world)


def test_one_that_saves_by_itself_moves_after_its_next_save():
    world = started()
    world.train(60, saves=Saves(seconds=1, ended_at=world.now.timestamp()))
    world.train(3600)
    sicken(world)
    world.boot_all()
    assert world.settle().drain is None
    assert "after the program's next save" in world.status.message
    status = world.train(1, saves=Saves(seconds=2, ended_at=world.now.timestamp()))
    assert status.drain.reason == "Move"


def test_replacements_that_land_on_the_same_node_are_not_remade_at_once():
    world = started()
    sick = sicken(world)
    world.boot_all(sick)
    world.settle()
    assert world.unplaced() == []
    assert "which the job avoids" in world.status.message
    world.wait(15)
    assert len(world.unplaced()) == 1


def test_nor_is_a_pod_to_grow_into_before_the_launch():
    world = World()
    world.resize(2, 3)
    world.settle()
    world.status.avoided_nodes = [AvoidedNode(name="bad", reason="a device has failed")]
    *members, spare = world.unplaced()
    world.stick(spare, "bad")
    world.settle()
    assert world.unplaced() == members
    world.wait(15)
    assert len(world.unplaced()) == 3


def test_where_every_node_is_unhealthy_no_replacement_is_kept_idle():
    world = started()
    report_a_checkpoint(world)
    sicken(world)
    for number in range(16):
        world.sicken(f"node {number}")
        world.boot_all(f"node {number}")
        world.settle()
    assert (len(world.pods), world.status.attempt) == (2, 1)
    assert "as moving has not helped" in world.status.message


def test_after_a_crash_a_pod_stays_until_the_next_attempt_has_its_copies():
    world = started(maxFailures=2)
    report_a_checkpoint(world)
    world.take_steps(1)
    pod, sick = world.name(1), sicken(world)
    world.fail(0)
    status = world.start()
    assert (status.attempt, world.name(1), status.drain) == (2, pod, None)
    world.take_steps(1)
    assert move(world).attempt == 3
    assert sick not in nodes(world)


def test_but_not_on_a_node_where_the_workers_fail_at_once():
    world = started(maxFailures=1)
    report_a_checkpoint(world)
    sick = sicken(world)
    world.fail(1)
    assert world.start().attempt == 2
    assert sick not in nodes(world)


def test_a_node_that_recovers_takes_the_drain_back():
    world = started()
    sicken(world)
    world.boot_all()
    assert world.settle().drain
    world.ailments.clear()
    status = world.settle()
    assert (status.drain, status.attempt, len(world.pods)) == (None, 1, 2)


def test_a_spare_on_an_unhealthy_node_is_not_used():
    world = World()
    world.edit(scalingConfig={"sparePods": 1})
    world.start()
    world.boot_all("spare's")
    assert world.settle().spare_pods == 1
    world.sicken("spare's")
    world.lose(world.name(1), EVICTED)
    status = world.start()
    assert status.attempt == 2
    assert "spare's" not in {pod.node for pod in world.pods.values()}


def test_a_pod_that_lands_on_one_is_replaced_before_it_runs():
    world = World()
    world.sicken("sick")
    world.settle()
    world.boot(world.name(0), "sound")
    world.boot(world.name(1), "sick")
    assert world.settle().attempt == 0
    world.boot_all("sound")
    assert (world.settle().attempt, nodes(world)) == (1, ["sound", "sound"])


def test_a_cluster_of_unhealthy_nodes_still_runs_the_job():
    world = World()
    world.sicken("sick")
    world.settle()
    world.boot_all("sick")
    world.settle()
    world.turn_down()
    assert (world.settle().state, nodes(world)) == ("Running", ["sick", "sick"])


def test_an_elastic_job_shrinks_if_it_finds_no_room():
    world = World()
    world.resize(1, 2)
    world.start()
    world.boot_all()
    assert world.wait(60).workers == 2
    sick = sicken(world)
    assert world.status.drain is None
    world.turn_down()
    assert world.settle().drain.reason == "Move"
    world.reach_checkpoint()
    world.settle()
    world.turn_down()
    status = world.wait(30)
    assert (status.state, status.workers, status.failures) == ("Running", 1, Failures())
    assert sick not in nodes(world)


def test_pods_that_must_share_a_node_move_together():
    world = World()
    world.edit(scalingConfig={"placementStrategy": "STRICT_PACK"})
    world.settle()
    world.boot_all("first")
    world.settle()
    sicken(world)
    world.boot(world.unplaced()[0], "second")
    assert world.settle().drain is None
    assert (move(world, "second").attempt, nodes(world)) == (2, ["second", "second"])


def test_a_pod_with_unsaved_files_stays():
    world = started()
    world.tell(world.name(1), work_dir=WorkDir(unsaved=Files(count=1, size=1, paths=["a.pt"])))
    sicken(world)
    assert not world.unplaced()
    assert "has files that no storage keeps" in world.status.message


def test_a_tolerated_taint_is_no_reason_to_leave():
    world, taint = started(), fit.Taint("gpu-unhealthy", "", "NoSchedule")
    for name in world.pods:
        world.change(name, needs=fit.Needs(requests=(), tolerations=(fit.Toleration(taint.key),)))
    world.ailments[nodes(world)[1]] = (Ailment("it has the taint gpu-unhealthy", taint),)
    assert (world.settle().avoided_nodes, world.unplaced()) == (None, [])


def test_trouble_that_follows_the_job_moves_it_ever_less_often():
    world, hours = started(), []
    report_a_checkpoint(world)
    sicken(world)
    for hour in range(32):
        while world.unplaced():
            hours.append(hour)
            move(world)
            world.ailments.clear()
            report_a_checkpoint(world)
            world.train(1)
            sicken(world)
        world.wait(3600)
    assert hours == [0, 0, 0, 1, 3, 7, 15, 31]
