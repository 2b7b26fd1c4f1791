"""A spec that the CRD of another version let in."""

import pytest

from trainshed_operator.api.job import NewerFormatError, TrainJob


def parse(**status):
    metadata = {"name": "a", "namespace": "b", "uid": "c", "generation": 2, "resourceVersion": "1"}
    spec = {"command": ["true"], "launch": "PerRack"}
    return TrainJob.parse({"metadata": metadata, "spec": spec, "status": status})


@pytest.mark.parametrize(("state", "seen"), [("Running", 2), ("Running", 1), ("Suspended", 2)])
def test_a_job_that_is_under_way_is_left_alone(state, seen):
    with pytest.raises(NewerFormatError, match=r"spec\.launch"):
        parse(state=state, attempt=1, observedGeneration=seen)


def test_a_new_job_or_a_new_spec_is_refused():
    edited = {"attempt": 1, "observedGeneration": 1}
    for status in (
        {},
        edited | {"state": "Suspended"},
        edited | {"controller": {"ending": "Errored"}},
    ):
        assert parse(**status).spec_error.startswith("spec.launch")
