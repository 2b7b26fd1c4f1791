import pytest

from tests.unit.operator.controller.world import OOM_KILLED, Replicated, started
from trainshed_operator.api.status import Failures


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize(("limit", "state"), [(0, "Errored"), (1, "Running")])
def test_a_silent_pod_is_given_up_as_soon_as_ever_and_charged_when_its_reason_comes(
    limit, state, restarted
):
    world = started(maxFailures=limit)
    world.cut_off(silent := world.name(1))
    world.fail(0, "lost its connection to rank 1", "PeerLost", collateral=True)
    assert world.wait(10).failures == Failures(preemption=1)
    assert world.name(1) != silent
    if restarted:
        world.start()
    world.wait(100)
    world.lose(silent, OOM_KILLED)
    world.settle()
    world.start()
    status = world.wait(30)
    assert status.state == state
    assert (status.failures.worker, status.failures.preemption) == (1, 0)
    failure = status.last_failure
    assert (failure.reason, failure.pod, failure.attempt) == ("OOMKilled", silent, 1)
    assert (status.history[0].reason, sum(status.restarts.values())) == ("OOMKilled", 1)


def test_the_same_in_a_replica_group():
    world = Replicated(pods=2)
    world.cut_off(silent := world.name(3))
    world.fail(2, "lost its connection to rank 3", "PeerLost", collateral=True)
    assert world.wait(11).failures == Failures(preemption=1)
    world.lose(silent, OOM_KILLED)
    assert (world.start().failures, world.status.attempt) == (Failures(worker=1), 2)
