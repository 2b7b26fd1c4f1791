import asyncio

import pytest

from trainshed_operator.app import health
from trainshed_operator.kube.api.api_health import ApiHealth
from trainshed_operator.kube.api.client import ApiError
from trainshed_operator.kube.api.routes import Route
from trainshed_operator.kube.watch.watch_health import WatchHealth
from trainshed_operator.runtime import tasks

ROUTES = [Route(kind, namespace) for namespace in "ab" for kind in ("trainjobs", "pods")]


class Subject:
    def __init__(self):
        self.api_health, self.watch_health = ApiHealth(), WatchHealth()
        self.health = health.Health(self.api_health, self.watch_health)
        self.api_health.note(None, 0)
        self.watch_health.expect(ROUTES, 0)

    def watch(self, now, which=ROUTES, lasted=10):
        for route in which:
            self.watch_health.note_answer(route, 200, now - lasted, to_list=False)
            self.watch_health.note_end(route, now - lasted, now)

    def verdict(self, now):
        return not self.health.liveness(now), not self.health.readiness(now)


@pytest.fixture
def subject():
    return Subject()


def test_it_is_ready_once_everything_is_listed(subject):
    subject.watch(10, ROUTES[1:])
    assert subject.verdict(10) == (True, False)
    subject.watch(10)
    assert subject.verdict(10) == (True, True)


def test_stalled_watches_fail_readiness_and_then_liveness(subject):
    subject.watch(10)
    verdicts = [subject.verdict(now) for now in (40, 41, 71)]
    assert verdicts == [(True, True), (True, False), (False, False)]


def test_a_watch_that_ends_at_once_is_no_sign_of_life(subject):
    subject.watch(100, lasted=0.1)
    assert subject.verdict(100) == (False, False)


def test_one_blind_namespace_is_a_trouble_but_fails_no_probe(subject):
    subject.watch(1000, ROUTES[:2])
    for route in ROUTES[2:]:
        subject.watch_health.note_answer(route, 403, 1000, to_list=True)
    assert subject.verdict(1000) == (True, True)
    assert "cannot watch trainjobs in b: it is forbidden (403)" in subject.health.troubles(1000)


@pytest.mark.parametrize("code", [0, 429, 503])
def test_an_outage_never_fails_liveness_nor_does_the_time_after_it(subject, code):
    subject.watch(10)
    subject.api_health.note(ApiError(code, "down"), 11)
    assert subject.verdict(1000) == (True, False)
    subject.api_health.note(None, 1000)
    assert subject.verdict(1059) == (True, False)


def test_a_lease_that_stays_forbidden_fails_both(subject):
    subject.api_health.note(ApiError(403, "leases is forbidden"), 1)
    subject.watch(100)
    assert subject.health.liveness(100) == ["cannot use the API server: leases is forbidden"]


async def test_a_background_task_that_ends_fails_liveness_unless_it_was_told_to(subject):
    async def crash():
        raise KeyError

    await tasks.cancel(subject.health.run_in_background("rests", asyncio.Event().wait()))
    await asyncio.wait([subject.health.run_in_background("resyncs", crash())])
    assert subject.health.liveness(0) == ["the task that resyncs has died"]


def test_a_list_is_a_sign_of_life_only_while_it_gets_further(subject):
    route, signs = ROUTES[0], []
    for number, pages in enumerate([3, 3, 2, 4], start=1):
        for page in range(pages):
            now = 1000 * number + 100 * page
            subject.watch_health.note_page(route, now, first=not page)
            if not any(str(route) in each for each in subject.health.troubles(now)):
                signs.append((number, page))
    assert signs == [(1, 1), (1, 2), (4, 3)]
