import traceback

import pytest
from ray import exceptions

from trainshed.runtime import failures


def in_task(error):
    try:
        raise error
    except Exception:
        return exceptions.RayTaskError("task", traceback.format_exc(), error, "ray::task", 1, "::1")


def failure(error):
    return failures.from_exception(error, 0, 0.0)


@pytest.mark.parametrize(
    "loss",
    [
        exceptions.ActorDiedError(),
        exceptions.ActorUnavailableError("no answer", None),
        exceptions.OwnerDiedError("ab", None, ""),
        exceptions.NodeDiedError("gone"),
        exceptions.LocalRayletDiedError(),
    ],
    ids=lambda loss: type(loss).__name__,
)
def test_the_loss_of_a_peer_is_collateral_even_when_a_task_passes_it_on(loss):
    assert failure(loss).collateral
    assert failure(in_task(loss).as_instanceof_cause()).collateral


@pytest.mark.parametrize(
    "wrap", [exceptions.RayTaskError.as_instanceof_cause, exceptions.ActorDiedError]
)
def test_what_a_task_or_an_actors_constructor_raised_is_the_cause(wrap):
    found = failure(wrap(in_task(OSError("no such model"))))
    assert not found.collateral
    assert found.summary == "raised OSError: no such model (in a Ray task)"


def test_a_task_that_crashed_or_ran_out_of_memory_is_a_cause():
    assert not failure(exceptions.WorkerCrashedError()).collateral
    assert not failure(exceptions.OutOfMemoryError("killed")).collateral
