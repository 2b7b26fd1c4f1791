"""One `trainshed run`: what it says, and what signals do to it."""

import asyncio
import dataclasses
import datetime
import json
import pathlib
import signal
import uuid
from collections.abc import Iterator
from typing import Any

from trainshed_client.errors import ManifestError, TrainshedError
from trainshed_client.local import adaptation, host
from trainshed_client.local.output import STDERR, STDOUT, Output
from trainshed_client.local.reconciler import Reconciler
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import TERMINAL_STATES, State, Status
from trainshed_operator.controller.core import reasons
from trainshed_operator.workers.manifests.template import InvalidJobError

_UNSAID = (State.INITIALIZING, State.SHUTTING_DOWN, *TERMINAL_STATES)  # the summary says the end
_LAST_WRITE_S = 2.0  # how long an interrupted run waits for a reader that has stalled


@dataclasses.dataclass(frozen=True)
class Outcome:
    manifest: dict[str, Any]  # with its final status
    signal: int | None  # what interrupted the run; SIGPIPE if its reader went away


def run(
    manifest: dict[str, Any],
    *,
    volumes: pathlib.Path,
    any_size: bool = False,
    keep_stdout_clear: bool = False,
) -> Outcome:
    """Run a valid TrainJob to its end. This takes over the process's signals and its children."""
    manifest = _admitted(manifest)
    job = TrainJob.parse(manifest)
    if job.spec_error:
        raise ManifestError(job.spec_error)
    try:
        machine = host.survey(with_gpus=adaptation.may_need_gpus(job.spec))
        adapted = adaptation.adapt(job, machine, volumes.absolute(), any_size=any_size)
        if adapted.volume:
            _make_volume(adapted.volume)
        ranks_to = STDERR if keep_stdout_clear else STDOUT
        status, number = asyncio.run(_Session().run(adapted, machine, ranks_to))
    except InvalidJobError as error:
        raise ManifestError(str(error)) from None
    except OSError as error:
        raise TrainshedError(f"cannot start the job's processes: {error}") from error
    return Outcome(manifest | {"status": status.to_json()}, number)


class _Session:
    def __init__(self) -> None:
        self._signal: int | None = None
        self._interrupted = asyncio.Event()
        self._state: State | None = None
        self._stuck_on: str | None = None

    async def run(
        self, adapted: adaptation.Adaptation, machine: host.Host, ranks_to: int
    ) -> tuple[Status, int | None]:
        loop = asyncio.get_running_loop()

        def on_closed() -> None:
            loop.call_soon_threadsafe(self._interrupt, signal.SIGPIPE)

        self._output = Output(ranks_to, on_closed)
        self._reconciler = Reconciler(adapted, machine, self._output)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                loop.add_signal_handler(number, self._interrupt, number)
        for note in adapted.notes:
            self._output.say(note)
        status = await self._reconciler.run(self._report)
        await self._flush()
        for line in summary(status, self._signal):
            self._output.say(line)
        await self._flush()
        return status, self._signal

    def _interrupt(self, number: int) -> None:
        if self._signal is None:
            self._signal = number
            self._interrupted.set()
            self._output.say("stopping the workers")
            self._reconciler.abort(at_once=False)
        elif number != signal.SIGPIPE:
            self._reconciler.abort(at_once=True)

    def _report(self, status: Status) -> None:
        stuck_on = status.reason if status.reason in reasons.STUCK else None
        is_news = status.state is not self._state or stuck_on not in (None, self._stuck_on)
        if is_news and status.state not in _UNSAID:
            self._output.say(f"{status.state}: {status.message.removeprefix(f'{status.state}: ')}")
        self._state, self._stuck_on = status.state, stuck_on

    async def _flush(self) -> None:
        flushed = asyncio.create_task(self._output.flush())
        interrupted = asyncio.create_task(self._interrupted.wait())
        await asyncio.wait([flushed, interrupted], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([flushed], timeout=_LAST_WRITE_S)


def summary(status: Status, interrupted_by: int | None) -> Iterator[str]:
    """The last lines. The root cause is the very last, where the eye lands."""
    if status.metrics:
        yield "metrics: " + " ".join(f"{name}={value}" for name, value in status.metrics.items())
    if status.work_dir_path:
        yield f"files: {status.work_dir_path}"
    if status.checkpoint:
        yield f"checkpoint: {status.checkpoint.path}"
    if status.return_value is not None:
        yield f"returned: {json.dumps(status.return_value)}"
    if status.state is State.ABORTED and interrupted_by:
        yield f"Aborted: Interrupted by {signal.Signals(interrupted_by).name}"
    elif status.state is State.ERRORED and status.last_failure:
        detail = status.last_failure.message.partition("\n")[2]
        yield f"Errored: {status.message}\n{detail}".rstrip()
    else:
        yield f"{status.state}: {status.message}"


def _admitted(manifest: dict[str, Any]) -> dict[str, Any]:
    """With what an API server would add."""
    uid, given = str(uuid.uuid4()), manifest["metadata"]
    metadata = {
        "name": given.get("name") or given.get("generateName", "") + uid[-5:],
        "namespace": given.get("namespace") or "default",
        "uid": uid,
        "generation": 1,
        "resourceVersion": "1",
        "creationTimestamp": f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    return manifest | {"metadata": given | metadata, "status": {}}


def _make_volume(volume: pathlib.Path) -> None:
    try:
        is_new = not volume.parent.exists()
        volume.mkdir(parents=True, exist_ok=True)
        if is_new:  # so that neither Git nor `submit` picks up checkpoints
            (volume.parent / ".gitignore").write_text("*\n")
    except OSError as error:
        raise TrainshedError(
            f"cannot make {volume} for the run's files ({error.strerror}): choose another place"
            " with --volumes"
        ) from None
