"""Reads an agent's state. It is untrusted: nothing in it may make a status unfit to store."""

import dataclasses
import itertools
import json
import math
import re
from collections.abc import Callable
from typing import Any

import pydantic

from trainshed.protocol import framing, redaction
from trainshed.protocol.checks import MAX_ROUNDS, Checks, Device, Reading
from trainshed.protocol.messages import (
    AgentState,
    CheckpointSummary,
    Failure,
    Files,
    Pins,
    Preparation,
    Progress,
    Standby,
    WorkDir,
    WorkerTimes,
)
from trainshed.protocol.pace import MAX_PACES, Pace
from trainshed.protocol.steps import MAX_WARNINGS, Saved, Saves, Steps
from trainshed_operator.api.spec import UNLIMITED
from trainshed_operator.workers.agents import rank_reports

MAX_METRICS = 32
MAX_METRIC_CHARACTERS = 64  # for a name, and again for its value
MAX_PATH_CHARACTERS = 1024
MAX_RETURN_VALUE_CHARACTERS = 2048
MAX_LINE_CHARACTERS = 1024
MAX_DETAIL_CHARACTERS = 4096
MAX_WORKER_TIMES = 1024  # the most that workersPerPod can be
MAX_FILES_NAMED = 5
MAX_NAME_CHARACTERS = 200
MAX_WARNING_CHARACTERS = 400
MAX_PACKAGES = 600
MAX_DEVICES = 64
MAX_COPIES = 64

_LARGEST_INTEGER = 2**31 - 1
_LARGEST_SIZE = 2**46  # the sum over every pod and attempt must fit in 64 bits
_LARGEST_STEP = 2**53
_LONGEST_TIME_S = 1e10  # and the latest: a date must be able to hold a few of them
_MAX_HASH_CHARACTERS = 32
_LONGEST_ROUND_S = 300.0
_GREATEST_SPEED = 1e18
_AGENT_STATE = pydantic.TypeAdapter(AgentState)
_REASON = re.compile(r"[A-Z][A-Za-z0-9]{0,62}")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LIMITS = ("max_failures", "controller_failure_limit", "max_preemption_failures")

ShowPath = Callable[[str], str]


def parse(document: dict[str, Any], show_path: ShowPath = str) -> AgentState:
    try:
        state = _AGENT_STATE.validate_python(document)
    except pydantic.ValidationError as error:
        raise framing.ProtocolError("a state is malformed") from error
    return dataclasses.replace(
        state,
        attempt=_count(state.attempt),
        continued=_count(state.continued),
        storage_problem=state.storage_problem and _text(state.storage_problem, MAX_LINE_CHARACTERS),
        worker_times=[_times(times) for times in state.worker_times[:MAX_WORKER_TIMES]],
        ranks=rank_reports.bounded(state.ranks, _text),
        failure=state.failure and _failure(state.failure),
        progress=state.progress and _progress(state.progress, show_path),
        work_dir=_work_dir(state.work_dir, show_path),
        steps=state.steps and _steps(state.steps, show_path),
        preparation=_preparation(state.preparation),
        standby=Standby(
            ready=state.standby.ready,
            memory=min(max(state.standby.memory, 0), _LARGEST_SIZE),
            problem=state.standby.problem and _text(state.standby.problem, MAX_WARNING_CHARACTERS),
        ),
    )


def _preparation(told: Preparation) -> Preparation:
    commit, packages = told.found.commit, told.found.packages
    if commit is not None and not _COMMIT.fullmatch(commit):
        raise framing.ProtocolError("a commit is malformed")
    if packages is not None:
        packages = [_text(one, MAX_NAME_CHARACTERS) for one in packages[:MAX_PACKAGES]]
    return Preparation(
        doing=told.doing and _text(told.doing, MAX_LINE_CHARACTERS),
        found=Pins(commit=commit, packages=packages),
        warning=told.warning and _text(told.warning, MAX_WARNING_CHARACTERS),
        checks=told.checks and _checks(told.checks),
    )


def _checks(told: Checks) -> Checks:
    def speed(number: float) -> float:
        return min(_seconds(number), _GREATEST_SPEED)

    def device(one: Device) -> Device:
        name = _text(one.name, MAX_METRIC_CHARACTERS)
        return dataclasses.replace(one, name=name, speed=speed(one.speed))

    def reading(one: Reading) -> Reading:
        devices = list(map(device, one.devices[:MAX_DEVICES]))
        medium = _text(one.medium, MAX_METRIC_CHARACTERS)
        return dataclasses.replace(one, devices=devices, medium=medium, speed=speed(one.speed))

    bounded = dataclasses.replace(
        told,
        patience_s=min(_seconds(told.patience_s), _LONGEST_ROUND_S),
        readings=list(map(reading, told.readings[:MAX_ROUNDS])),
        copies=[
            dataclasses.replace(one, name=one.name[:MAX_METRIC_CHARACTERS], time=_seconds(one.time))
            for one in told.copies[:MAX_COPIES]
        ],
    )
    return bounded.with_errors(lambda error: _text(error, MAX_NAME_CHARACTERS))


def _steps(told: Steps, show_path: ShowPath) -> Steps:
    def path(text: str) -> str:
        return show_path(_text(text, MAX_PATH_CHARACTERS))

    def time(seconds: float) -> float:
        return min(_seconds(seconds), _LONGEST_TIME_S)

    def saved(one: Saved | None) -> Saved | None:
        return one and Saved(
            path=path(one.path), step=_step(one.step), metrics=_metrics(one.metrics)
        )

    return dataclasses.replace(
        told,
        count=_step(told.count),
        seconds=time(told.seconds),
        first_at=time(told.first_at),
        last_at=time(told.last_at),
        sent_at=time(told.sent_at),
        saves=Saves(**{name: time(value) for name, value in vars(told.saves).items()}),
        loop=_text(told.loop, _MAX_HASH_CHARACTERS),
        start=told.start and _step(told.start),
        weights=_text(told.weights, _MAX_HASH_CHARACTERS),
        step=told.step and _step(told.step),
        total=told.total and _step(told.total),
        saved=told.saved and _step(told.saved),
        step_s=time(told.step_s),
        period_s=time(told.period_s),
        metrics=_metrics(told.metrics),
        checkpoint=saved(told.checkpoint),
        best_checkpoint=saved(told.best_checkpoint),
        resumed_from=told.resumed_from and path(told.resumed_from),
        kept_dir=told.kept_dir and path(told.kept_dir),
        warnings=[_text(one, MAX_WARNING_CHARACTERS) for one in told.warnings[:MAX_WARNINGS]],
        paces=[_pace(one) for one in told.paces[:MAX_PACES]],
    )


def _pace(told: Pace) -> Pace:
    times = ("own_s", "low_s", "high_s", "best_s", "model_s", "wait_s")
    bounded: dict[str, Any] = {n: min(_seconds(getattr(told, n)), _LONGEST_TIME_S) for n in times}
    return dataclasses.replace(
        told,
        rank=_count(told.rank),
        role=_text(told.role, _MAX_HASH_CHARACTERS),
        step=_step(told.step),
        steps=_count(told.steps),
        work=_seconds(told.work),
        **bounded,
    )


def _step(number: int) -> int:
    return min(max(number, 0), _LARGEST_STEP)


def _work_dir(told: WorkDir, show_path: ShowPath) -> WorkDir:
    def name(text: str) -> str:
        return _text(text, MAX_NAME_CHARACTERS)

    unsaved = told.unsaved and Files(
        count=_count(told.unsaved.count),
        size=min(max(told.unsaved.size, 0), _LARGEST_SIZE),
        paths=[name(path) for path in told.unsaved.paths[:MAX_FILES_NAMED]],
    )
    return dataclasses.replace(
        told,
        problem=told.problem and _text(told.problem, MAX_LINE_CHARACTERS),
        unsaved=unsaved,
        path=told.path and show_path(_text(told.path, MAX_PATH_CHARACTERS)),
        run_path=told.run_path and show_path(_text(told.run_path, MAX_PATH_CHARACTERS)),
        found=told.found and name(told.found),
        read=told.read and name(told.read),
        warning=told.warning and _text(told.warning, MAX_WARNING_CHARACTERS),
        saved_step=told.saved_step and _step(told.saved_step),
        durable_step=told.durable_step and _step(told.durable_step),
        inherited_from=told.inherited_from and name(told.inherited_from),
    )


def _failure(failure: Failure) -> Failure:
    return dataclasses.replace(
        failure,
        rank=_count(failure.rank),
        reason=failure.reason if _REASON.fullmatch(failure.reason) else "Failed",
        summary=_text(failure.summary, MAX_LINE_CHARACTERS),
        detail=_text(failure.detail[-2 * MAX_DETAIL_CHARACTERS :])[-MAX_DETAIL_CHARACTERS:],
        time=_seconds(failure.time),
        exit_code=_count(failure.exit_code),
        collectives=_count(failure.collectives),
        later_attempt=_count(failure.later_attempt),
    )


def _times(times: WorkerTimes) -> WorkerTimes:
    return WorkerTimes(
        rank=_count(times.rank),
        report_s=_seconds(times.report_s),
        checkpoint_sync_s=_seconds(times.checkpoint_sync_s),
        checkpoint_transfer_s=_seconds(times.checkpoint_transfer_s),
    )


def _progress(progress: Progress, show_path: ShowPath) -> Progress:
    def path(text: str) -> str:
        return show_path(_text(text, MAX_PATH_CHARACTERS))

    def checkpoint(found: CheckpointSummary | None) -> CheckpointSummary | None:
        return found and CheckpointSummary(path=path(found.path), metrics=_metrics(found.metrics))

    return Progress(
        reports=_count(progress.reports),
        metrics=_metrics(progress.metrics),
        run_path=progress.run_path and path(progress.run_path),
        checkpoint=checkpoint(progress.checkpoint),
        best_checkpoint=checkpoint(progress.best_checkpoint),
        resumed_from=progress.resumed_from and path(progress.resumed_from),
        resumed_reports=_count(progress.resumed_reports),
        return_value=progress.return_value and _return_value(progress.return_value),
        failure_limits={
            name: value
            for name, value in progress.failure_limits.items()
            if name in _LIMITS and UNLIMITED <= value <= _LARGEST_INTEGER
        },
        warning=progress.warning and _text(progress.warning, MAX_LINE_CHARACTERS),
        term=min(max(progress.term, 0), 2**63 - 1),
    )


def _metrics(metrics: dict[str, str]) -> dict[str, str]:
    return {
        _text(name, MAX_METRIC_CHARACTERS): _text(value, MAX_METRIC_CHARACTERS)
        for name, value in itertools.islice(metrics.items(), MAX_METRICS)
    }


def _return_value(text: str) -> str | None:
    """JSON that Kubernetes gives back as it was: NaN and huge numbers become strings."""

    def real(literal: str) -> float | str:
        return float(literal) if math.isfinite(float(literal)) else literal

    def whole(literal: str) -> int | str:
        return int(literal) if abs(int(literal)) < 2**63 else literal

    if len(text) > MAX_RETURN_VALUE_CHARACTERS or text.count("[") + text.count("{") > 100:
        return json.dumps(f"(too large for a status: {len(text)} characters of JSON)")
    try:
        value = json.loads(text, parse_constant=str, parse_float=real, parse_int=whole)
    except ValueError:
        return None
    return json.dumps(redaction.in_json(value, _text), ensure_ascii=False)


def _count(number: int) -> int:
    return min(max(number, 0), _LARGEST_INTEGER)


def _seconds(number: float) -> float:
    """NaN would make every state differ from the last, and spoil the order of failures."""
    return number if 0 <= number < math.inf else 0.0


def _text(text: str, limit: int = 2 * MAX_DETAIL_CHARACTERS) -> str:
    cleaned = redaction.without_credentials(text[: 2 * limit])[:limit]
    return redaction.printable(cleaned.encode(errors="replace").decode())
