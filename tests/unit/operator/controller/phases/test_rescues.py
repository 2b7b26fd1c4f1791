import pytest

from tests.unit.operator.controller.world import started
from trainshed_operator.api.status import Phase


@pytest.mark.parametrize(("is_rescuing", "patience_s"), [(False, 90), (True, 390)])
def test_a_stop_waits_for_a_rescue_as_long_as_that_may_take(is_rescuing, patience_s):
    world = started(maxFailures=1, rescueTimeoutS=300)
    world.deaf.add(world.name(0))
    world.fail(1)
    world.tell(world.name(0), rescuing=is_rescuing)
    world.settle()
    status = world.wait(patience_s - 1)
    assert status.controller.phase is Phase.STOPPING
    assert ("saving their last step" in status.message) == is_rescuing
    assert world.wait(2).controller.phase is not Phase.STOPPING
