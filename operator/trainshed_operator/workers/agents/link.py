"""The operator's connections to a job's agents."""

import asyncio
import contextlib
import dataclasses
import datetime
import functools
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from trainshed.protocol import framing, messages, pacing, stream
from trainshed.protocol.messages import AgentState, Order
from trainshed_operator.api.job import TrainJob
from trainshed_operator.controller.core.observation import Agent, Pod, Stage
from trainshed_operator.workers.agents import agent_state, rate_limit
from trainshed_operator.workers.manifests import storage

FIRST_REDIAL_S = 0.02  # a container that has just started needs a moment to listen
LONGEST_REDIAL_S = 2.0
GRACE_PERIOD_S = 5.0  # a dying pod's status arrives sooner, and tells more than a broken connection


class Link:
    """Keeps one agent dialled, its latest state known and its latest order delivered."""

    def __init__(
        self,
        pod: Pod,
        key: bytes,
        show_path: agent_state.ShowPath,
        on_change: Callable[[], None],
        may_act: Callable[[], bool],
        on_progress: Callable[[], None],
    ) -> None:
        self.agent = Agent()
        self._pod = pod
        self._key = key
        self._show_path = show_path
        self._on_change = on_change
        self._on_progress = on_progress
        self._may_act = may_act
        self._rate_limit = rate_limit.RateLimit(time.monotonic())
        self._review: asyncio.TimerHandle | None = None
        self._order: Order | None = None
        self._withheld = False
        self._closed = False
        self._stream: stream.Stream | None = None
        task = asyncio.create_task(self._keep_connected(), name=f"link to {pod.name}")
        self._task: asyncio.Task[None] | None = task

    def send(self, order: Order) -> None:
        if order != self._order or self._withheld:
            self._order = order
            self._deliver()

    def close(self) -> None:
        self._closed = True  # Python 3.11's wait_for swallows a cancellation as a dial ends
        if self._task:
            self._task.cancel()
            self._task = None  # its traceback will hold us, and only a full collection frees cycles
        self.agent = dataclasses.replace(self.agent, connected=False)

    async def _keep_connected(self) -> None:
        delay, last_contact = FIRST_REDIAL_S, time.monotonic()
        while not self._closed:
            try:
                if self._may_act():
                    await self._converse()
            except Exception as error:  # uvloop has errors of its own for a closed connection
                if self.agent.connected:
                    delay, last_contact = FIRST_REDIAL_S, time.monotonic()
                    self._update(disconnected_at=datetime.datetime.now(datetime.UTC))
                overdue = time.monotonic() - last_contact > GRACE_PERIOD_S
                problem = _describe(error) if overdue or isinstance(error, TimeoutError) else None
                if cut_off_reason := self._rate_limit.cut_off_reason(time.monotonic()):
                    delay, problem = rate_limit.CUT_OFF_S, cut_off_reason
                    if self.agent.connected:  # only a connection that lasts clears the violation
                        self._rate_limit.note_violation(cut_off_reason, time.monotonic())
                self._update(
                    connected=False,
                    quiet_since=None,
                    problem=problem or self.agent.problem,
                    absent=isinstance(error, ConnectionError | EOFError) and not cut_off_reason,
                )
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, LONGEST_REDIAL_S)

    async def _converse(self) -> None:
        pod = self._pod
        assert pod.ip is not None
        self._stream = await stream.dial(
            pod.ip, pod.port, key=self._key, pod=pod.name, role=framing.Role.OPERATOR
        )
        try:
            if not self._closed:
                self._deliver()
                await self._listen(self._stream)
        finally:
            self._stream.close()
            self._stream = None

    async def _listen(self, connection: stream.Stream) -> None:
        previous = None
        try:
            while True:
                payload = await connection.receive_warily(pacing.MAX_STATE_BYTES)
                state = agent_state.parse(stream.decode(payload), self._show_path)
                ordered = self._order.attempt if self._order else 0
                cost = pacing.cost(previous, state, len(payload))
                attempt = min(state.attempt, ordered)
                pause_s = self._rate_limit.admit(cost, attempt, time.monotonic())
                self._hear(state)
                previous = state
                await asyncio.sleep(pause_s)  # even 0 lets the other jobs have the loop
        except framing.ProtocolError as error:
            self._rate_limit.note_violation(str(error), time.monotonic())
            raise

    def _review_cut_off(self) -> None:
        """An agent that keeps to its limit again may have nothing more to say."""
        if self.agent.connected:
            self._update(problem=self._standing_cut_off())

    def _standing_cut_off(self) -> str | None:
        """It outlasts a connection, or the status would change with each."""
        cut_off_reason = self._rate_limit.cut_off_reason(time.monotonic())
        if self._review:
            self._review.cancel()
        if cut_off_reason:
            loop = asyncio.get_running_loop()
            self._review = loop.call_later(rate_limit.CUT_OFF_S, self._review_cut_off)
        return cut_off_reason

    def _deliver(self) -> None:
        self._withheld = not self._may_act()
        if self._stream and self._order and not self._withheld:
            # uvloop's, if the connection has just broken. The next one brings the order.
            with contextlib.suppress(RuntimeError):
                self._stream.send(messages.to_json(self._order))

    def _hear(self, state: AgentState) -> None:
        previous = self.agent.state
        if state.phase == "terminating" and not state.wary:  # its workers may have had SIGTERM too
            had_succeeded = bool(
                previous and previous.attempt == state.attempt and previous.succeeded
            )
            state = dataclasses.replace(state, succeeded=had_succeeded)
        lag_s = time.time() - state.steps.sent_at if state.steps else self.agent.clock_lag_s
        if previous and self._is_sound() and pacing.is_only_progress(previous, state):
            self.agent = dataclasses.replace(self.agent, state=state, clock_lag_s=lag_s)
            self._on_progress()
            return
        earlier = self.agent if previous and previous.attempt == state.attempt else Agent()
        now = datetime.datetime.now(datetime.UTC)
        self._update(
            state=state,
            clock_lag_s=lag_s,
            failure_heard_at=(earlier.failure_heard_at or now) if state.failure else None,
            quiet_since=(earlier.quiet_since or now) if state.quiet else None,
            connected=True,
            absent=False,
            problem=self._standing_cut_off(),
        )

    def _is_sound(self) -> bool:
        return self.agent.connected and not (self.agent.problem or self._standing_cut_off())

    def _update(self, **changes: Any) -> None:
        updated = dataclasses.replace(self.agent, **changes)
        if updated != self.agent:
            self.agent = updated
            self._on_change()


class Links:
    """One link for each running pod. A link's last state is kept for as long as the pod is."""

    def __init__(
        self,
        job: TrainJob,
        key: bytes,
        on_change: Callable[[], None],
        may_act: Callable[[], bool] = lambda: True,
        on_progress: Callable[[], None] | None = None,
    ) -> None:
        """Nothing is dialled or sent unless `may_act`, as when the operator has lost its Lease.

        `on_progress` stands in for `on_change` when an agent has only told of progress.
        """
        self._on_progress = on_progress or on_change
        self._may_act = may_act
        self._key = key
        self._on_change = on_change
        self._links: dict[str, Link] = {}
        self.show_paths_of(job)

    def show_paths_of(self, job: TrainJob) -> None:
        """For the links to come: a new job gets its default storage only with its pods."""
        self._show_path = functools.partial(storage.path_for_user, job)

    def follow(self, pods: Mapping[str, Pod]) -> dict[str, Agent]:
        for name in self._links.keys() - pods.keys():
            self._links.pop(name).close()
        for name, pod in pods.items():
            if pod.stage is Stage.RUNNING and name not in self._links:
                self._links[name] = Link(
                    pod,
                    self._key,
                    self._show_path,
                    self._on_change,
                    self._may_act,
                    self._on_progress,
                )
            elif pod.stage > Stage.RUNNING and name in self._links:
                self._links[name].close()
        return {name: link.agent for name, link in self._links.items()}

    def send(self, pod: str, order: Order) -> None:
        if pod in self._links:
            self._links[pod].send(order)

    def send_all(self, order: Order) -> None:
        for link in self._links.values():
            link.send(order)

    def close(self) -> None:
        self.follow({})


def _describe(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "timed out; check NetworkPolicies, and that the operator runs in the cluster"
    if isinstance(error, EOFError):
        return "the connection was closed; a service mesh may be in the way"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error) if isinstance(error, stream.ERRORS) else f"the connection broke: {error!r}"
