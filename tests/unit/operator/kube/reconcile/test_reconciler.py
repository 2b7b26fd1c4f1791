"""The reconcile loop on the model cluster, with an API server that keeps only the status."""

import asyncio
import contextlib
import dataclasses
import datetime
import functools
import json
import types

import pytest

from tests.unit.operator.controller.world import started
from tests.unit.operator.kube.watch.test_watches import until
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed.protocol.pacing import Allowance
from trainshed_operator.api.status import Status
from trainshed_operator.callbacks import ControllerCallback, WorkerGroupCallback, events
from trainshed_operator.kube.api.client import Client
from trainshed_operator.kube.cache.pod_cache import PodCache
from trainshed_operator.kube.cache.queue_positions import QueuePositions
from trainshed_operator.kube.cache.restores import RestoredError
from trainshed_operator.kube.reconcile import reconciler
from trainshed_operator.runtime import clock, tasks
from trainshed_operator.workers.manifests.settings import PodSettings

REPORT = Progress(reports=7, metrics={"loss": "1"}, checkpoint=CheckpointSummary(path="/run/7"))


class Rig(Client):
    """All that a reconciler talks to: the API server, the observer, its links, the pod writer."""

    look_again_at = None

    def __init__(self):
        super().__init__()
        self.world, self.links = started(maxFailures=1), self
        self.world.job = dataclasses.replace(self.world.job, resource_version="1")
        self.written, self.events = [], []
        self.lost_answer = None  # the state whose write lands unanswered

    async def _send(self, method, resource_path, body, query, headers):
        world, version = self.world, int(self.world.job.resource_version)
        if method == "PUT":
            if int(body["metadata"]["resourceVersion"]) != version:
                return 409, "", b"{}"
            self.written.append(status := Status.model_validate(body["status"]))
            world.job = dataclasses.replace(
                world.job, status=status, resource_version=str(version + 1)
            )
            if status.state == self.lost_answer:
                self.lost_answer = None
                return 504, "", b"{}"
        job = world.job
        metadata = {key: getattr(job, key) for key in ("name", "namespace", "uid", "generation")}
        metadata["resourceVersion"] = job.resource_version
        spec = job.spec.model_dump(mode="json", exclude_unset=True)
        stored = {"metadata": metadata, "spec": spec, "status": job.status.to_json()}
        return 200, "", json.dumps(stored).encode()

    async def observe(self, job, now):
        return self.world.observe()

    def send(self, pod, order):
        stored = self.world.status
        needs = {"stop": "Stopping", "run": "Launching"}.get(order.verb, stored.controller.phase)
        assert (stored.attempt, stored.controller.phase) == (order.attempt, needs)
        self.world.deliver(pod, order)
        self.loop.wake()

    async def change(self, job, changes):
        self.world.act(changes)

    def doubt_cache(self):
        pass

    def close(self):
        pass

    @contextlib.asynccontextmanager
    async def running(self, limit, plugins=()):
        services = types.SimpleNamespace(
            client=self,
            pods=PodCache(),
            pod_settings=PodSettings(),
            positions=QueuePositions(),
            schedulers=(),
            gang_schedulers={},
            plugins=plugins,
            built_in_callbacks=[functools.partial(events.EventsCallback, post=self.events.append)],
            progress_limit=limit,
            may_act=lambda: True,
        )
        self.loop = reconciler.Reconciler(self.world.job, services)
        task = asyncio.create_task(self.loop.run(after=None))
        try:
            yield task
        finally:
            await tasks.cancel(task)


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(reconciler, "Observer", lambda *_: rig)
    monkeypatch.setattr(reconciler, "PodWriter", lambda *_: rig)
    shift = rig.world.now - datetime.datetime.now(datetime.UTC)
    monkeypatch.setattr(reconciler, "_now", lambda: datetime.datetime.now(datetime.UTC) + shift)
    return rig


def spent():
    """A limit whose next token is in an hour."""
    return Allowance(1 / 3600, burst=0, now=clock.now())


async def test_progress_that_was_put_off_is_written_with_no_further_wake_up(rig):
    rig.world.tell(rig.world.name(0), progress=REPORT)
    async with rig.running(Allowance(5, burst=0, now=clock.now())):
        began = asyncio.get_running_loop().time()
        await until(lambda: rig.written)
        assert asyncio.get_running_loop().time() - began > 0.15
    assert [status.metrics for status in rig.written] == [REPORT.metrics]


async def test_the_end_waits_for_no_turn_and_brings_the_last_report(rig):
    rig.world.tell(rig.world.name(0), progress=REPORT)
    limit = spent()
    async with rig.running(limit):
        await until(lambda: limit._left < 0)
        assert not rig.written
        rig.world.succeed()
        rig.loop.wake()
        await until(lambda: rig.world.status.state == "Finished")
    status = rig.world.status
    assert (status.metrics, status.checkpoint.path) == (REPORT.metrics, "/run/7")
    assert [event.reason for event in rig.events] == ["ShuttingDown", "Finished"]


@pytest.mark.parametrize("lost_answer", [None, "Restarting", "Scheduling"])
@pytest.mark.parametrize("plugins", [(), [ControllerCallback]], ids=["alone", "with-a-plugin"])
async def test_a_restart_counts_once_and_has_an_event_for_each_state(rig, lost_answer, plugins):
    rig.lost_answer = lost_answer
    rig.world.fail(1)
    async with rig.running(spent(), plugins):
        await until(lambda: rig.events and rig.events[-1].reason == "Running")
    assert (rig.world.status.attempt, rig.world.status.failures.worker) == (2, 1)
    assert [(status.state, status.controller.phase) for status in rig.written] == [
        ("Running", "Stopping"),
        ("Restarting", "Stopped"),
        ("Scheduling", "Closing"),
        ("Scheduling", "Selecting"),
        ("Scheduling", "Placing"),
        ("Scheduling", "Launching"),
        ("Running", "Training"),
    ]
    reasons = [event.reason for event in rig.events]
    assert reasons == ["WorkerFailed", "Restarting", "Scheduling", "Running"]


async def test_a_plugin_sees_no_status_that_is_not_stored(rig):
    seen = []

    class Plugin(ControllerCallback, WorkerGroupCallback):
        def note(self, *_, **__):
            seen.append(self.job.status)

        after_controller_state_update = note
        on_controller_start_worker_group = before_worker_group_start = note

    rig.world.fail(1)
    async with rig.running(spent(), [Plugin]):
        await until(lambda: seen and (seen[-1].attempt, seen[-1].state) == (2, "Running"))
    assert {"Closing", "Selecting", "Placing"} <= {status.controller.phase for status in seen}
    assert all(status in rig.written for status in seen)


async def test_a_job_that_has_gone_back_is_given_up_after_one_write(rig):
    rig.world.job = dataclasses.replace(rig.world.job, resource_version="9")
    rig.world.fail(1)
    async with rig.running(spent()) as task:
        rig.world.job = dataclasses.replace(rig.world.job, resource_version="3")
        await until(task.done)
        assert isinstance(task.exception(), RestoredError)
    assert not rig.written


async def test_a_conflict_that_nothing_explains_is_retried_after_a_pause(rig, monkeypatch):
    send, refused = rig._send, []

    async def refuse_writes(method, *rest):
        if method == "PUT" and len(refused) < 3:
            refused.append(asyncio.get_running_loop().time())
            return 409, "", b"{}"
        return await send(method, *rest)

    monkeypatch.setattr(rig, "_send", refuse_writes)
    rig.world.fail(1)
    async with rig.running(spent()):
        await until(lambda: rig.written)
    assert refused[-1] - refused[0] > 2 * reconciler.FIRST_RETRY_S
