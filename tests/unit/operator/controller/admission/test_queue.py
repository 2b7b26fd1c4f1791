import pytest

from tests.unit.operator.controller.world import EPOCH
from trainshed_operator.controller.admission import fit, queue


@pytest.mark.parametrize(
    ("strategy", "holding", "room"),
    [
        ("PACK", {}, 5),
        ("PACK", {"b": 1, "gone": 2}, 8),
        ("STRICT_SPREAD", {}, 2),
        ("STRICT_SPREAD", {"b": 1, "gone": 1}, 3),
        ("STRICT_PACK", {}, 4),
        ("STRICT_PACK", {"b": 1}, 2),
    ],
)
def test_a_job_that_cannot_fit_learns_how_many_of_its_pods_could(strategy, holding, room):
    jobs = queue.AdmissionQueue()
    for name in ("a", "b", "held-by-other-workloads"):
        jobs.note_node(fit.Node(name=name, allocatable={"gpu": 4}))

    def note(name, **fields):
        needs = fit.Needs(requests=(("gpu", 1),))
        alike = {"namespace": "team", "age": ("", EPOCH), "needs": needs, "strategy": strategy}
        jobs.note(name, queue.Claim(name=name, **alike, **fields), EPOCH)

    note("running", least=5, holding={"a": 4, "b": 1})
    note("large", least=9, holding=holding, waiting=True, blocked=True, short_of=frozenset({"gpu"}))
    assert jobs.review(EPOCH)["large"].room is None
    assert jobs.review(EPOCH + queue.DOUBTING_TIME)["large"].room == room
