import asyncio
import datetime
import functools
import threading
import types

import prometheus_client
import pytest

from tests.support.receiver import receiving
from tests.unit.operator.controller.cluster import Cluster, split
from tests.unit.operator.controller.world import started
from trainshed_operator.callbacks import ControllerCallback, events, metrics, webhook
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.kube.cache.queue_positions import QueuePositions
from trainshed_operator.kube.reconcile import hook_runner


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    for name in ("BLOCKED_AFTER_S", "FAREWELL_S", "_LOOK_EVERY_S"):
        monkeypatch.setattr(hook_runner, name, 0.02)


@pytest.mark.parametrize("blocking", ["__init__", "before_controller_shutdown"])
async def test_a_blocked_plugin_is_named_and_left_behind_when_its_job_is_deleted(blocking):
    release, closed, gone, posted = threading.Event(), threading.Event(), asyncio.Event(), []
    job, registry = started().job, prometheus_client.CollectorRegistry()

    def block(self, *context):
        release.wait()

    def is_blocked():
        labels = {"namespace": job.namespace, "trainjob": job.name}
        return registry.get_sample_value("trainshed_callback_blocked", labels)

    plugin = type("Mine", (ControllerCallback,), {blocking: block, "close": lambda _: closed.set()})
    built_in = [functools.partial(events.EventsCallback, post=posted.append)]
    services = types.SimpleNamespace(
        plugins=[plugin],
        built_in_callbacks=built_in + metrics.callbacks(registry),
        may_act=lambda: True,
        positions=QueuePositions(),
    )

    async def live():
        runner = await hook_runner.HookRunner.start(job, services, gone.is_set)
        await runner.fire([Hook.BEFORE_CONTROLLER_SHUTDOWN], job, ())
        assert runner.dispatcher.error, "the pass would go on to act"
        await runner.close(job)

    life = asyncio.create_task(live())
    while not (is_blocked() and any(f"Mine.{blocking} has not" in e.message for e in posted)):
        assert not life.done()
        await asyncio.sleep(0.01)
    gone.set()
    await life
    assert (is_blocked(), closed.is_set()) == (None, False)
    release.set()
    assert await asyncio.to_thread(closed.wait, 60)


async def test_the_webhooks_retries_are_no_block(monkeypatch):
    monkeypatch.setattr(webhook, "PAUSES_S", (0.2,))
    monkeypatch.setenv("no_proxy", "*")
    world, posted = started(), []
    running = world.status.state
    world.succeed()
    world.settle()
    services = types.SimpleNamespace(
        plugins=[webhook.Webhook],
        built_in_callbacks=[functools.partial(events.EventsCallback, post=posted.append)],
        may_act=lambda: True,
        positions=QueuePositions(),
    )
    runner = await hook_runner.HookRunner.start(world.job, services)
    with receiving() as server:
        monkeypatch.setenv(webhook.URL_VARIABLE, f"http://{server.address}/")
        server.answers = [503]
        await runner.fire([Hook.AFTER_STATE_UPDATE], world.job, (), running)
    assert (len(server.posts), [event.reason for event in posted]) == (2, ["Finished"])


async def test_no_job_gives_way_to_one_that_a_plugin_holds_up():
    cluster, release, woken = Cluster(a=4, b=4), threading.Event(), asyncio.Event()
    old, young = split(cluster)
    cluster.run(2)

    def young_must_give_way():
        positions = cluster.queue.review(cluster.now + datetime.timedelta(seconds=5))
        return positions[young.job.uid].give_way

    class Blocker(ControllerCallback):
        def after_controller_state_update(self, previous_state, current_state):
            release.wait()

    positions = types.SimpleNamespace(claim=functools.partial(cluster.queue.note, now=cluster.now))
    services = types.SimpleNamespace(
        plugins=[Blocker], built_in_callbacks=[], may_act=lambda: True, positions=positions
    )
    runner = await hook_runner.HookRunner.start(old.job, services, wake=woken.set)
    assert young_must_give_way()
    hook = asyncio.create_task(runner.fire([Hook.AFTER_STATE_UPDATE], old.job, ()))
    async with asyncio.timeout(60):
        while young_must_give_way():
            await asyncio.sleep(0.01)
    release.set()
    await hook
    assert woken.is_set(), "no pass would put it back in line"
