import pytest

from tests.unit.operator.controller.world import (
    EVICTED,
    OOM_KILLED,
    Replicated,
    World,
    exit_rule,
    started,
)
from trainshed_operator.api.status import Failures


def ruled(world, *rules):
    world.edit(podFailurePolicy={"rules": list(rules)})
    return world


@pytest.mark.parametrize(
    ("summary", "reason", "own_code", "code"),
    [
        ("exited with code 2", "ExitCode", 0, 2),
        ("exited with code 3 (in train.py, though its script exited with 0)", "ExitCode", 0, 3),
        ("raised ValueError: exited with code 9", "Exception", 0, 1),
        ("raised ValueError", "Exception", 42, 42),
        ("was killed by SIGSEGV", "Signal", 0, 139),
    ],
)
def test_a_final_code_ends_the_job_whatever_the_budget(summary, reason, own_code, code):
    world = ruled(started(maxFailures=-1), exit_rule("FailJob", code))
    world.fail(1, summary, reason, exit_code=own_code, detail="its output")
    status = world.wait(30)
    assert (status.state, status.attempt, status.failures) == ("Errored", 1, Failures())
    assert f"podFailurePolicy.rules[0] says FailJob for exit code {code}" in status.message
    assert (status.last_failure.rank, status.last_failure.budget) == (1, None)
    assert status.last_failure.message.endswith("its output")


def test_an_ignored_code_is_free_but_backs_off():
    world = ruled(started(), exit_rule("Ignore", 42))
    for _ in range(2):
        world.exit(0, 42)
        world.settle()
    assert world.status.reason == "BackOff"
    assert (world.wait(1).attempt, world.status.failures) == (3, Failures())


@pytest.mark.parametrize(
    ("code", "state", "charged"), [(3, "Running", 1), (4, "Running", 0), (5, "Errored", 0)]
)
def test_the_first_rule_that_matches_decides(code, state, charged):
    world = ruled(
        started(maxFailures=1),
        exit_rule("Ignore", 3, 5, container="fetch"),
        exit_rule("Count", 3, container="trainer"),
        exit_rule("FailJob", 4, operator="NotIn"),
        exit_rule("Ignore", 3, 4, 5),
    )
    world.exit(0, code)
    assert (world.wait(30).state, world.status.failures.worker) == (state, charged)


@pytest.mark.parametrize(
    "root_cause",
    [
        lambda world: world.exit(1, 1, time=1),
        lambda world: world.lose(world.name(1), EVICTED),
        lambda world: world.kill_sidecar(world.name(0)),
        lambda world: world.exit(0, 2, collateral=True),
    ],
)
def test_no_rule_is_about_a_secondary_failure(root_cause):
    world = ruled(started(maxFailures=1), exit_rule("FailJob", 2))
    world.exit(0, 2, time=2)
    root_cause(world)
    world.wait(30)
    assert (world.start().state, world.status.attempt) == ("Running", 2)


def test_a_hang_has_no_code_and_running_out_of_memory_has_137():
    world = ruled(started(maxFailures=1), exit_rule("FailJob", 0, operator="NotIn"))
    world.fail(0, "made no progress", "Hang")
    assert world.wait(30).attempt == 2
    world.lose(world.name(0), OOM_KILLED)
    assert "exit code 137" in world.wait(30).message


def test_an_init_containers_code_can_be_final():
    world = ruled(World(), exit_rule("FailJob", 3, container="fetch"))
    world.settle()
    world.fail_init(world.name(0))
    assert (world.wait(30).state, len(world.created)) == ("Errored", 2)


@pytest.mark.parametrize(("first", "second", "state"), [(2, 1, "Errored"), (42, 2, "Running")])
def test_the_group_that_failed_first_decides_though_it_is_slower_to_stop(first, second, state):
    world = ruled(Replicated(), exit_rule("FailJob", 2), exit_rule("Ignore", 42))
    slow = world.name(2)
    world.exit(2, first, time=1)
    world.tell(slow, phase="running")
    world.deaf.add(slow)
    world.exit(1, second, time=2)
    world.wait(1)
    world.deaf.clear()
    assert (world.wait(30).state, world.status.failures) == (state, Failures())
