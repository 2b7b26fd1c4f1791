import collections
import itertools

from tests.unit.operator.controller import simulation
from trainshed_operator.api.status import State
from trainshed_operator.controller.core import transitions


def test_random_histories_keep_the_invariants_and_take_every_transition():
    taken, tried = collections.Counter(), collections.Counter()
    for seed in range(1000):
        states, tally = simulation.check(seed)
        taken.update(itertools.pairwise(states))
        tried += tally
    assert set(transitions.STATE_TRANSITIONS) <= set(taken)
    assert taken[State.RUNNING, State.ABORTED]
    assert min(tried[what] for what in ("writes saved", "writes lost", "results checked")) > 20
    assert min(tried[what] for what in ("waits without limit", "drains taken back")) > 20
    faults = ("SidecarFailed", "InitContainerFailed", "StartTimeout", "starts given up")
    rulings = ("final codes", "free codes", "late reasons", "moves", "failures that blame no node")
    assert min(tried[f"checks {how}"] for how in ("Passed", "Failed", "Inconclusive")) > 5
    assert [what for what in (*faults, *rulings) if not tried[what]] == []
