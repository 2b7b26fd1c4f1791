"""What Flux, Helm and Argo CD make of every status that the controller writes."""

import functools
import itertools

from tests.support import health
from tests.unit.operator.controller import simulation
from trainshed_operator.api.status import State


class Recorded(simulation.History):
    def __init__(self, seed):
        super().__init__(seed)
        self.written = []

    def check_step(self, before, after, actions):
        super().check_step(before, after, actions)
        if after != before:
            self.written.append((self.world.job.generation, after))


@functools.cache
def histories():
    recorded = [Recorded(seed) for seed in range(50)]
    for history in recorded:
        history.run()
    return [history.written for history in recorded]


def unlike_statuses():
    """One (generation, status) of each kind that the histories hold."""
    kinds = {
        (status.state, status.reason, bool(status.attempt), status.controller.ending): (gen, status)
        for gen, status in itertools.chain(*histories())
    }
    return list(kinds.values())


def as_object(generation, status):
    shown = {"state", "message", "conditions", "observed_generation"}
    status = status.model_dump(mode="json", include=shown)
    return {"metadata": {"generation": generation}, "status": status}


def expected(status):
    """(kstatus, Argo CD)"""
    if status.state in (State.ERRORED, State.ABORTED):
        return "Failed", "Degraded"
    doomed = status.controller.ending in (State.ERRORED, State.ABORTED)
    if status.state is State.SUSPENDED and not doomed:
        return "Current", "Suspended"
    return (
        ("Current", "Healthy") if status.attempt and not doomed else ("InProgress", "Progressing")
    )


def test_kstatus_is_right_in_every_state():
    written = list(itertools.chain(*histories()))
    assert {status.state for _, status in written} == set(State)
    for generation, status in written:
        assert health.kstatus(as_object(generation, status)) == expected(status)[0], status
        assert health.kstatus(as_object(generation + 1, status)) == "InProgress"


def test_a_verdict_of_failure_is_final():
    for written in histories():
        verdicts = [health.kstatus(as_object(*each)) for each in written]
        assert set(itertools.dropwhile(lambda verdict: verdict != "Failed", verdicts)) <= {"Failed"}


def test_the_argo_cd_check_is_right_in_every_state():
    unlike = unlike_statuses()
    verdicts = health.argo(as_object(generation, status) for generation, status in unlike)
    assert verdicts == [(expected(status)[1], status.message) for _, status in unlike]
    edited = [as_object(generation + 1, status) for generation, status in unlike]
    never_applied = {"metadata": {}}
    assert {verdict for verdict, _ in health.argo([*edited, never_applied])} == {"Progressing"}
