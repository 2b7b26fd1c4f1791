"""An API server that throttles, fails, conflicts, and loses answers and events."""

import collections
import itertools
import signal

import pytest

from tests.availability import proxy
from tests.availability.replicas import launch
from tests.e2e.cluster import WAITER, dropping, wait_until
from tests.e2e.test_operator_crashes import FAILS_ONCE, ONE_RETRY

__all__ = ["launch"]


@pytest.fixture
def lone(launch):
    replica = launch("lone")
    replica.wait_until_leading()
    return replica


def test_a_job_is_run_exactly_through_a_stream_of_errors(lone, namespace):
    scripts = {
        "status": [429, None, 500, None, 409, None, proxy.LOSE_ANSWER, None, 503, None],
        "pods": [proxy.LOSE_ANSWER, 500, 429, None],
        "secrets": [proxy.LOSE_ANSWER, None],
        "configmaps": [504, None],
    }
    turns = {resource: itertools.cycle(faults) for resource, faults in scripts.items()}

    def spoil(call):
        if call.method == "WATCH":
            return proxy.DELAY_EVENTS if call.path.endswith("pods") else None
        faults = turns.get(call.path.rpartition("/")[2])
        return next(faults) if faults and call.is_write and not call.dry_run else None

    namespace.signal("fail")
    with lone.proxy.spoiling(spoil):
        code = FAILS_ONCE.replace('"finish"', '"start-1-2.json"')
        job = namespace.submit(code=code, workers=2, runConfig=ONE_RETRY)
        status = job.wait(state="Finished", attempt=2)
    assert status["failures"] == {"worker": 1, "controller": 0, "preemption": 0}
    events = namespace.api.call("GET", f"{namespace.core}/events", fieldSelector="reason=Scheduled")
    assert sorted(event["involvedObject"]["name"] for event in events["items"]) == job.pod_names()

    counted = collections.Counter(sample.labels.get("code") for sample in lone.samples())
    assert counted.keys() >= {"0", "200", "409", "429", "500", "503", "504"}
    requests = "trainshed_operator_api_requests_total"
    assert lone.total(requests, method="PUT", resource="trainjobs/status", code="409")
    assert lone.total(requests, method="WATCH", resource="pods", code="200")
    for name in ("reconcile_errors_total", "reconcile_seconds_count", "queue_wait_seconds_count"):
        assert lone.total(f"trainshed_operator_{name}")
    retries = [record for record in lone.records() if "will retry" in record["message"]]
    assert {(each["namespace"], each["trainjob"]) for each in retries} == {(namespace.name, "job")}


def test_lost_events_are_made_up_for(lone, namespace):
    losing, deleted = (namespace.submit(name, code=WAITER) for name in ("losing", "deleted"))
    for job in (losing, deleted):
        job.wait(state="Running")
    with (
        lone.proxy.spoiling(lambda call: proxy.LOSE_EVENTS if call.method == "WATCH" else None),
        # Or its agent would tell of the deletion.
        dropping("INPUT", "--source", losing.pods()[0]["status"]["podIP"]),
    ):
        namespace.kubectl("delete", "pod", *losing.pod_names(), "--force", "--grace-period=0")
        namespace.kubectl("delete", "tj", "deleted", "--cascade=orphan")
        unseen = namespace.submit("unseen", code=WAITER)
        unseen.wait(state="Scheduling")
        wait_until(lambda: lone.total("trainshed_operator_jobs") == 2)
        assert "miss changes" in wait_until(lambda: lone.get("/readyz").text.removeprefix("ok\n"))
    unseen.wait(state="Running", attempt=1)
    assert losing.wait(state="Running", attempt=2)["failures"]["preemption"] == 1
    assert "deleted" not in {sample.labels.get("trainjob") for sample in lone.samples()}


def test_errors_that_end_kopf_restart_the_operator_and_cost_its_jobs_nothing(lone, namespace):
    job = namespace.submit(code=WAITER)
    job.wait(state="Running")
    faults = [proxy.BREAK_STREAM, 400, 401]

    def spoil(call):
        return faults.pop() if faults and call is lone.proxy.calls[-1] and is_watch(call) else None

    def is_watch(call):
        return call.method == "WATCH" and call.path.endswith("nodes")

    with lone.proxy.spoiling(spoil):
        wait_until(lambda: lone.log.read_text().count("the operator starts again") == 2)
    lone.wait_until_leading()
    wait_until(lambda: lone.agent_connections() == 1)
    namespace.signal("finish")
    namespace.submit("next", code=WAITER).wait(state="Finished")
    job.wait(state="Finished", attempt=1)

    lone.restart()
    lone.wait_until_leading()
    faults.append(400)
    with lone.proxy.spoiling(spoil):
        wait_until(lambda: lone.log.read_text().count("the operator starts again") == 3)
    lone.process.terminate()  # the watchers that kopf left behind must not hold up the exit
    assert lone.process.wait(timeout=60) in (0, -signal.SIGTERM)  # it may have started again
