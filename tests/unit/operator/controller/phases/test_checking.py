import dataclasses

import pytest

from tests.unit.operator.controller.hardware import SLOW, CheckingWorld
from tests.unit.operator.controller.world import EVICTED, OOM_KILLED, Replicated, World
from trainshed.protocol.checks import Checks, Copy
from trainshed.protocol.messages import Files, Preparation, WorkDir
from trainshed_operator.api.suspicion import Suspicion
from trainshed_operator.controller.core.observation import Agent

WRONG = {"error": "a matrix product was wrong", "miscalculates": True}


class Checked(CheckingWorld):
    def place(self, nodes):
        self.settle()
        for name, node in zip(self.unplaced(), nodes, strict=True):
            self.boot(name, node)
        return self.settle()

    def check(self):
        while self.trials.keys() - self.frozen and self.is_checking():
            before = dict(self.agents)
            self.measure()
            self.settle()
            if before == self.agents:
                break
        return self.status

    def is_checking(self):
        return any(check.round for check in (self.status.controller.checks or {}).values())

    def nodes(self):
        return "".join(self.pods[self.name(s)].node for s in range(self.status.workers))

    def progress(self):
        for slot in range(self.status.workers):
            self.tell(self.name(slot), progressed=True)
        return self.settle()

    def suspect(self):
        suspicion = Suspicion(reason="a collective timed out", nodes=[])
        controller = self.status.controller.model_copy(update={"suspicion": suspicion})
        status = self.status.model_copy(update={"controller": controller})
        self.job = dataclasses.replace(self.job, status=status)


def placed(nodes="abcd", slow="", check=True, **config):
    world = Checked(len(nodes), checkNodes=check, **{"maxFailures": -1} | config)
    world.hardware.links = dict.fromkeys(slow, SLOW)
    world.place(nodes)
    return world


def test_a_bad_node_is_left_before_any_worker_starts_and_at_no_cost():
    world = placed(slow="c", maxFailures=0, controllerFailureLimit=0)
    assert (world.status.state, world.status.reason) == ("Scheduling", "CheckingNodes")
    bad = world.name(2)
    status = world.check()
    assert (status.attempt, status.node_check.result) == (0, "Failed")
    assert f"pod {bad} on c is replaced: its link reached 400 Mbit/s" in status.node_check.message
    assert [(node.name, node.strict) for node in status.avoided_nodes] == [("c", True)]
    world.place("e")
    status = world.check()
    assert (status.state, status.attempt, world.nodes()) == ("Running", 1, "abed")
    assert (status.node_check.result, status.controller.checks) == ("Passed", None)
    assert [(one.pod, one.replaced) for one in status.node_check.failed_pods] == [(bad, True)]
    assert not any(status.failures.to_json().values())


def test_a_spare_takes_the_bad_pods_place_and_is_checked_too():
    world = placed(check=None, slow="c")
    world.edit(scalingConfig={"sparePods": 1})
    world.place("e")
    world.suspect()
    world.fail(0)
    world.settle()
    status = world.check()
    assert (status.state, status.attempt, world.nodes()) == ("Running", 2, "abed")
    assert (status.node_check.result, status.node_check.cause) == (
        "Passed",
        "a collective timed out",
    )
    assert status.controller.suspicion is None


def test_with_no_other_node_the_job_trains_on_the_bad_one():
    world = placed(slow="c")
    world.check()
    world.turn_down()
    world.wait(61)
    world.place("c")
    world.check()
    world.turn_down()
    status = world.settle()
    assert (status.state, status.node_check.result) == ("Running", "Failed")
    assert "it stays, since no other node would take it" in status.node_check.message
    assert world.progress().controller.suspicion is None
    assert world.place("e").drain.reason == "Move"


def test_an_elastic_job_starts_without_the_bad_node():
    world = Checked(checkNodes=True)
    world.hardware.links["c"] = SLOW
    world.resize(3, 4)
    world.place("abcd")
    world.check()
    world.turn_down()
    world.wait(3)
    assert (world.check().state, sorted(world.nodes())) == ("Running", [*"abd"])


def test_replacing_ends_at_the_third_check():
    world = placed(slow="cefg")
    for node in "ef":
        world.check()
        world.place(node)
    world.check()
    world.turn_down()
    status = world.settle()
    assert (status.state, world.nodes()) == ("Running", "abfd")
    assert [one.replaced for one in status.node_check.failed_pods] == [True, True, False]


def test_a_node_with_sound_pods_is_avoided_only_when_a_second_pod_fails_there():
    world = placed("aabbcc")
    for avoided in (None, ["a"]):
        world.hardware.links = {world.name(0): SLOW}
        status = world.check()
        assert (status.avoided_nodes and [node.name for node in status.avoided_nodes]) == avoided
        world.place("dd" if avoided else "a")
    assert (world.check().state, world.nodes()) == ("Running", "ddbbcc")


def test_a_pod_with_the_only_copy_of_files_stays():
    world = placed(slow="c")
    world.tell(world.name(2), work_dir=WorkDir(unsaved=Files(count=1)))
    status = world.check()
    assert (status.state, world.nodes()) == ("Running", "abcd")
    assert "it has files that no storage keeps" in status.node_check.message


def held(time=2):
    return [Copy(name="held/1/0", time=time, is_at_risk=True)]


@pytest.mark.parametrize("holder", [0, 1])
@pytest.mark.parametrize("kept", [[], held(1)])
def test_the_only_copy_of_a_checkpoint_stays_until_the_workers_have_started(holder, kept):
    world = placed("aabcde", check=None, slow="a")
    world.edit(scalingConfig={"sparePods": 2})
    world.place("xy")
    world.copies = {world.name(holder): held(), world.name(2): kept}
    world.suspect()
    world.fail(0)
    world.settle()
    status = world.check()
    assert (status.state, status.attempt, status.drain) == ("Running", 2, None)
    assert world.nodes() == "aabcde"
    assert "may have the only copy of the newest checkpoint" in status.node_check.message
    assert world.progress().drain.reason == "Move"


@pytest.mark.parametrize(("slow", "replaced"), [("a", [True]), ("ab", [False, False])])
def test_a_copy_counts_only_in_a_pod_that_is_sound(slow, replaced):
    world = placed("abcdef", slow=slow)
    world.copies = {world.name(0): held(), world.name(1): held()}
    assert [one.replaced for one in world.check().node_check.failed_pods] == replaced


def test_with_no_other_node_the_job_waits_rather_than_miscalculate():
    world = placed()
    world.hardware.devices["c"] = WRONG
    world.check()
    world.hardware.devices = {}  # it does so only now and then
    world.turn_down()
    [waiting] = world.unplaced()
    status = world.wait(61)
    assert ([node.strict for node in status.avoided_nodes], world.unplaced()) == ([True], [waiting])
    assert (world.place("c").attempt, waiting in world.pods) == (0, False)
    world.place("e")
    assert (world.check().state, world.nodes()) == ("Running", "abed")


def test_a_wrong_result_counts_although_its_check_is_cut_short():
    world = placed()
    world.hardware.devices["c"] = WRONG
    world.measure()
    world.hardware.devices = {}
    world.lose(world.name(1), EVICTED)
    world.place("e")
    world.place("f")
    assert (world.check().state, world.nodes()) == ("Running", "aefd")


@pytest.mark.parametrize("why", ["no storage keeps", "only copy", "checked 3 times"])
def test_a_pod_that_miscalculates_and_must_stay_holds_the_job_until_it_is_deleted(why):
    world = placed()
    world.hardware.devices = dict.fromkeys("cxy", WRONG)
    if why == "no storage keeps":
        world.tell(world.name(2), work_dir=WorkDir(unsaved=Files(count=1)))
    elif why == "only copy":
        world.copies = {world.name(2): held()}
    else:
        for node in "xy":
            world.check()
            world.place(node)
    world.check()
    status = world.wait(3600)
    assert (status.attempt, status.reason, why in status.message) == (0, "PodStuck", True)
    world.lose(world.name(2), EVICTED)
    world.place("e")
    assert (world.check().state, world.nodes()) == ("Running", "abed")


def test_false_lifts_the_bar():
    world = placed()
    world.hardware.devices["c"] = WRONG
    world.check()
    world.edit(runConfig={"failureConfig": {"checkNodes": False}})
    world.turn_down()
    world.wait(61)
    assert world.place("c").state == "Running"


@pytest.mark.parametrize("slow", ["", "c"])
def test_uploads_hold_up_a_check_only_if_a_link_looks_bad(slow):
    world = placed(check=None, slow=slow)
    world.suspect()
    world.fail(0)
    world.tell(world.name(2), work_dir=WorkDir(behind=True))
    world.settle()
    assert world.check().state == ("Scheduling" if slow else "Running")
    if slow:
        assert world.wait(5).message.endswith("files are being stored")
        world.tell(world.name(2), work_dir=WorkDir())
        world.settle()
        assert [one.node for one in world.check().node_check.failed_pods] == ["c"]


@pytest.mark.parametrize("check", [True, None])
def test_an_ordinary_restart_has_no_check(check):
    world = placed(check=check)
    first = world.check().node_check
    world.fail(1)
    assert (world.settle().state, world.status.attempt) == ("Running", 2)
    world.lose(world.name(1), OOM_KILLED)
    assert (world.place("b").state, world.status.attempt) == ("Running", 3)
    assert (world.status.node_check, bool(first)) == (first, bool(check))


def test_a_request_covers_new_nodes_and_a_resume():
    world = placed()
    world.check()
    world.lose(world.name(1), EVICTED)
    assert world.place("e").reason == "CheckingNodes"
    world.check()
    world.edit(suspend=True)
    world.settle()
    world.reach_checkpoint()
    assert world.settle().state == "Suspended"
    world.edit(suspend=False)
    assert world.place("aecd").reason == "CheckingNodes"


def test_false_turns_the_check_after_a_suspicion_off():
    world = placed(check=False)
    world.suspect()
    world.fail(0)
    assert (world.settle().state, world.status.node_check) == ("Running", None)


def test_a_frozen_agent_is_replaced_and_its_node_is_not_blamed():
    world = placed()
    world.frozen.add(frozen := world.name(1))
    world.check()
    assert world.wait(19).reason == "CheckingNodes"
    status = world.wait(2)
    assert [(one.pod, one.message) for one in status.node_check.failed_pods] == [
        (frozen, "its agent did not answer")
    ]
    assert (status.avoided_nodes, frozen in world.pods) == (None, False)


def test_if_no_agent_answers_the_job_starts():
    world = placed()
    status = world.wait(21)
    assert (status.state, status.node_check.result) == ("Running", "Inconclusive")


def test_pods_that_keep_dying_in_the_check_do_not_end_the_job():
    world = placed(maxFailures=0)
    for _ in range(3):
        assert world.status.reason == "CheckingNodes"
        world.lose(world.name(1), OOM_KILLED)
        world.wait(10)
        world.place("b")
    assert (world.status.state, world.status.failures.worker) == ("Running", 0)


def test_a_new_operator_goes_on_with_the_same_round():
    world = placed(slow="c")
    world.measure()
    world.settle()
    ordered, heard = world.trials, world.agents
    world.trials, world.agents = {}, dict.fromkeys(heard, Agent())
    world.now = world.watched_since = world.now.replace(hour=1)
    world.write()
    world.agents = heard
    world.settle()
    assert world.trials == ordered
    assert {trial.round for trial in ordered.values()} == {2}


def test_the_check_waits_for_the_dependencies_but_not_for_a_pod_that_cannot_have_them():
    world = Checked(checkNodes=True)
    world.settle()
    world.boot_all()
    world.tell(world.name(1), preparation=Preparation(doing="installing", checks=Checks()))
    assert world.wait(3600).message.endswith(f"pod {world.name(1)} is installing")
    world.tell(world.name(1), preparation=Preparation(checks=Checks(stage="unable")))
    assert (world.settle().attempt, world.trials) == (1, {})


def test_the_releases_agents_start_unchecked_and_the_status_says_so():
    status = World(checkNodes=True).start()
    assert (status.state, status.node_check.result) == ("Running", "Inconclusive")
    assert "earlier release" in status.node_check.message


def test_a_new_replica_group_is_checked_while_the_others_train():
    class Groups(Checked, Replicated):
        pass

    world = Groups(groups=2, pods=3)
    world.edit(runConfig={"failureConfig": {"maxFailures": -1, "checkNodes": True}})
    world.hardware.links["x"] = SLOW
    world.lose(world.name(4), EVICTED)
    world.place("x")
    assert set(world.trials) == {world.name(slot) for slot in (3, 4, 5)}
    assert world.check().node_check.result == "Failed"
    assert (world.status.state, world.running()) == ("Running", [1, 1, 1, 0, 0, 0])
    world.place("y")
    world.check()
    assert world.running() == [1, 1, 1, 2, 2, 2]
