"""Validates committed checkpoints on rank 0, one at a time, beside the training."""

import collections
import logging
import math
import queue
import threading
from collections.abc import Callable
from typing import Any

from trainshed.checkpoints import Entry, Status
from trainshed.checkpoints.commit.run import Run
from trainshed.runtime import background
from trainshed.training import storage_faults
from trainshed.training.options import ValidationFunction, ValidationTaskConfig

logger = logging.getLogger(__name__)

_Verdict = tuple[Status, dict[str, Any] | None]


class Validator:
    def __init__(
        self, run: Run, on_result: Callable[[], None], on_error: Callable[[BaseException], None]
    ) -> None:
        self._run = run
        self._on_result = on_result
        self._on_error = on_error
        self._function: ValidationFunction | None = None
        self._defaults = ValidationTaskConfig()
        self._changed = threading.Condition()
        self._queue = collections.deque(
            (entry, _stored_task(entry)) for entry in run.pending_validations()
        )

    def configure(self, function: ValidationFunction, defaults: ValidationTaskConfig) -> None:
        """Until this is called, what an earlier attempt left pending stays so."""
        is_first = self._function is None
        self._function, self._defaults = function, defaults
        if is_first:
            background.start(self._work)

    def submit(self, entry: Entry, task: ValidationTaskConfig) -> None:
        with self._changed:
            self._queue.append((entry, task))
            self._changed.notify_all()

    def wait(self, report_count: float, timeout_s: float | None = None) -> None:
        """Until the first `report_count` reports are validated."""

        def is_done() -> bool:
            return all(entry.report_index >= report_count for entry, _ in self._queue)

        if self._function:
            with self._changed:
                self._changed.wait_for(is_done, timeout_s)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                entry, task = self._queue[0]
            try:
                with storage_faults.while_training():
                    self._run.finish_validation(entry.serial, *self._validate(entry, task))
                self._on_result()
            except BaseException as error:
                self._on_error(error)
            with self._changed:
                self._queue.popleft()
                self._changed.notify_all()

    def _validate(self, entry: Entry, task: ValidationTaskConfig) -> _Verdict:
        function, checkpoint = self._function, self._run.storage.checkpoint(entry.directory)
        assert function
        arguments = {**(self._defaults.fn_kwargs or {}), **(task.fn_kwargs or {})}
        timeout_s = task.timeout_s or self._defaults.timeout_s
        verdict: queue.SimpleQueue[_Verdict] = queue.SimpleQueue()

        def call() -> None:
            try:
                metrics = function(checkpoint, **arguments)
                if not isinstance(metrics, dict):
                    raise TypeError(f"it must return a dict, not {type(metrics).__name__}")
                verdict.put((Status.VALIDATED, metrics))
            except BaseException:
                logger.exception("The validation of %s failed", checkpoint)
                verdict.put((Status.VALIDATION_FAILED, None))

        # A thread cannot be killed: one that overruns goes on, and its result is dropped.
        background.start(call)
        try:
            return verdict.get(timeout=None if timeout_s == math.inf else timeout_s)
        except queue.Empty:
            logger.warning("The validation of %s took more than %s s", checkpoint, timeout_s)
            return Status.VALIDATION_TIMEOUT, None


def _stored_task(entry: Entry) -> ValidationTaskConfig:
    stored = entry.validation if isinstance(entry.validation, dict) else {}
    return ValidationTaskConfig(stored.get("fn_kwargs"), stored.get("timeout_s"))
