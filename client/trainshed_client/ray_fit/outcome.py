"""From an ended job to Ray's `Result` or error. Nothing from the cluster is unpickled."""

import builtins
import contextlib
import json
import os
import posixpath
import re
import warnings
from typing import Any

import pydantic

from trainshed_client.job import as_number
from trainshed_client.ray_fit import storage
from trainshed_operator.api.status import Budget, Checkpoint, LastFailure, State, Status

_RAISED = re.compile(r" raised (\w+)(?:: (.*))?$")


class WorkerError(RuntimeError):
    """A worker's failure that is not a built-in exception: a signal, a hang, a library's own."""


class Entry(pydantic.BaseModel):
    directory: str  # within the run's
    metrics: dict[str, Any]


class Summary(pydantic.BaseModel):
    latest: Entry | None
    best: list[Entry]
    returned: Any


class Collector:
    """Takes the result's lines out of the log."""

    def __init__(self, marker: str) -> None:
        self._pattern = re.compile(rf"(.*?){marker} (\d{{1,6}})/(\d{{1,6}}) (.*)\|")
        self._chunks: dict[int, str] = {}
        self._count = 0

    def filter_line(self, line: str) -> str | None:
        """What is left of the line to show."""
        if (match := self._pattern.fullmatch(line)) is None:
            return line
        self._chunks[int(match[2])], self._count = match[4], int(match[3])
        return match[1] or None

    def summary(self) -> Summary | None:
        with contextlib.suppress(KeyError, ValueError):
            text = "".join(self._chunks[number] for number in range(self._count))
            return Summary.model_validate(json.loads(text))
        return None


def result(
    trainer: Any,
    status: Status,
    summary: Summary | None,
    storage_path: str | None,
    mount: str | os.PathLike[str] | None,
) -> Any:
    import pandas
    import ray.train

    if summary is None:
        warnings.warn(
            "the end of rank 0's log could not be read, so this Result is made from the job's"
            " status: it has no return value, and only the latest and the best checkpoint",
            stacklevel=3,
        )
        summary = _from_status(status)
    filesystem = path = None
    if status.run_path:
        filesystem, path = storage.locate(trainer.run_config, storage_path, status.run_path, mount)

    def checkpoint(entry: Entry) -> Any:
        return ray.train.Checkpoint(posixpath.join(path or "", entry.directory), filesystem)

    latest, best = summary.latest, [(checkpoint(entry), entry.metrics) for entry in summary.best]
    made = ray.train.Result(
        metrics=latest and latest.metrics,
        checkpoint=latest and checkpoint(latest),
        error=None,
        path=path,
        best_checkpoints=best,
        metrics_dataframe=pandas.DataFrame([metrics for _, metrics in best]) if best else None,
        _storage_filesystem=filesystem,
    )
    made.return_value = summary.returned  # not a field in Ray 2.51
    return made


def error(name: str, status: Status) -> Exception:
    from ray.train.v2.api import exceptions

    failure = status.last_failure
    made: Exception
    if status.state is State.ABORTED or failure is None:
        made = exceptions.TrainingFailedError(f"the job is {status.state}: {status.message}")
    elif failure.budget is Budget.WORKER:
        made = exceptions.WorkerGroupError(failure.message, {failure.rank or 0: _cause(failure)})
    elif failure.budget is Budget.PREEMPTION and hasattr(exceptions, "PreemptionError"):
        from ray.train.v2.api.preemption import PreemptionInfo

        lost = {failure.node or "": [] if failure.rank is None else [failure.rank]}
        made = exceptions.PreemptionError(PreemptionInfo(None, lost))
        made.add_note(failure.message)
    else:
        made = exceptions.ControllerError(RuntimeError(failure.message))
    made.add_note(f"`trainshed describe {name}` tells more.")
    return made


def _cause(failure: LastFailure) -> Exception:
    """The worker's exception again, if it is a built-in one, so that callers can test its type."""
    headline, _, traceback = failure.message.partition("\n")
    cause: Exception = WorkerError(headline)
    if failure.reason == "Exception" and (raised := _RAISED.search(headline)):
        kind = vars(builtins).get(raised[1])
        if isinstance(kind, type) and issubclass(kind, Exception):
            with contextlib.suppress(TypeError):  # it takes more than a message
                cause = kind(*filter(None, [raised[2]]))
    if traceback:
        cause.add_note(traceback)
    return cause


def _from_status(status: Status) -> Summary:
    def entry(checkpoint: Checkpoint) -> Entry:
        directory = checkpoint.path.removeprefix(f"{status.run_path}/")
        metrics = {name: _metric(text) for name, text in checkpoint.metrics.items()}
        return Entry(directory=directory, metrics=metrics)

    latest, best = status.checkpoint, status.best_checkpoint
    if latest and latest.step is not None:  # a framework's own, which is no part of Ray's run
        latest = best = None
    return Summary(
        latest=entry(latest) if latest else None, best=[entry(best)] if best else [], returned=None
    )


def _metric(text: str) -> object:
    return {"True": True, "False": False}.get(text, as_number(text))
