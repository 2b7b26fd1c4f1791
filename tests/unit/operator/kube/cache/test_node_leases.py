import pytest

from trainshed_operator.kube.api.api_health import ApiHealth
from trainshed_operator.kube.api.client import ApiError
from trainshed_operator.kube.cache.node_leases import NodeLeases
from trainshed_operator.runtime import clock


class Api:
    """Its node's clock is years behind."""

    server_date = "Tue, 01 Jan 2030 00:01:00 GMT"

    def __init__(self, age):
        self.renewed = f"2030-01-01T00:00:{60 - age:02}Z"

    async def call(self, method, path):
        spec = {"leaseDurationSeconds": 40, "renewTime": "2020-01-01T00:00:00.000000Z"}
        return {"metadata": {"managedFields": [{"time": self.renewed}]}, "spec": spec}


@pytest.mark.parametrize(
    ("age", "up_for", "after_outage", "silent"),
    [
        (11, 100, False, False),
        (16, 100, False, True),
        (60, 10, False, False),
        (60, 30, True, False),
        (60, 41, True, True),
    ],
)
async def test_a_node_is_silent_only_if_it_could_have_spoken(age, up_for, after_outage, silent):
    api_health, since = ApiHealth(), clock.now() - up_for
    if after_outage:
        api_health.note(ApiError(0, "no answer"), since)
    api_health.note(None, since)
    assert await NodeLeases(Api(age), api_health).is_silent("node") is silent


@pytest.mark.parametrize(
    ("age", "began", "ended", "silent"),
    [
        (16, 40, 25, True),
        (28, 40, 25, True),
        (28, 27, 25, False),
        (28, 29, 25, False),
        (50, 60, 25, False),
        (34, 60, 25, False),
    ],
    ids=[
        "renewed after it",
        "renewed during it, and due after it",
        "renewed before it",
        "renewed as it began",
        "renewed during it, and due again during it",
        "renewed during it, and due as it ended",
    ],
)
async def test_an_outage_excuses_only_a_kubelet_that_it_may_have_hit(age, began, ended, silent):
    api_health, now = ApiHealth(), clock.now()
    api_health.note(ApiError(0, "no answer"), now - began)
    api_health.note(ApiError(0, "no answer"), now - ended)
    api_health.note(None, now - ended)
    assert await NodeLeases(Api(age), api_health).is_silent("node") is silent
