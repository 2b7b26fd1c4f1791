"""The operator's loop with no API server: observe, step, act. The status lives in memory."""

import asyncio
import contextlib
import dataclasses
import datetime
import secrets
from collections.abc import Callable

from trainshed_client.local.adaptation import SETTINGS, Adaptation
from trainshed_client.local.host import Host
from trainshed_client.local.output import Output
from trainshed_client.local.pods import Pods
from trainshed_operator.api.status import TERMINAL_STATES, Status
from trainshed_operator.controller import machine, plan
from trainshed_operator.controller.core.observation import Observation
from trainshed_operator.workers.agents import link
from trainshed_operator.workers.keys import Keys
from trainshed_operator.workers.manifests import pod_revision

START_TIMEOUT = datetime.timedelta(seconds=60)


class Reconciler:
    def __init__(self, adaptation: Adaptation, host: Host, output: Output) -> None:
        self._job = adaptation.job
        self._dirty = asyncio.Event()
        keys = Keys(secrets.token_bytes(32))
        key = keys.for_job(self._job.uid)
        self._pods = Pods(adaptation, host, key, output, self._dirty.set)
        self._links = link.Links(self._job, key, self._dirty.set)
        self._pod_revision = dataclasses.replace(
            pod_revision.of(self._job, SETTINGS, keys), default_storage=adaptation.default_storage
        )
        self._since = _now()

    async def run(self, on_status: Callable[[Status], None]) -> Status:
        """Until the job has ended. However this ends, no process is left."""
        try:
            while self._job.status.state not in TERMINAL_STATES:
                self._dirty.clear()
                wake_at = self._pass(on_status)
                wait_s = (wake_at - _now()).total_seconds() if wake_at else None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(wait_s):
                        await self._dirty.wait()
                await asyncio.sleep(0)  # a job that is always dirty must still hear its agents
            return self._job.status
        finally:
            self._links.close()
            await self._pods.close()

    def abort(self, *, at_once: bool) -> None:
        spec = self._job.spec.model_copy(update={"abort": True})
        self._job = dataclasses.replace(self._job, spec=spec)
        self._dirty.set()
        if at_once:
            self._pods.kill()

    def _pass(self, on_status: Callable[[Status], None]) -> datetime.datetime | None:
        pods = dict(self._pods.observed)
        observation = Observation(
            pod_revision=self._pod_revision,
            start_timeout=START_TIMEOUT,
            watched_since=self._since,
            pods=pods,
            agents=self._links.follow(pods),
        )
        # The hooks that a step leaves pending are an operator's, and there is none to call.
        step = machine.step(self._job, observation, _now())
        if step.status != self._job.status:
            self._job = dataclasses.replace(self._job, status=step.status)
            self._dirty.set()
            on_status(step.status)
        for action in step.actions:
            self._pods.apply(action)
            if isinstance(action, plan.SendOrder):
                self._links.send(action.pod, action.order)
        self._pods.start_those_that_fit(self._job)
        return step.wake_at


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
