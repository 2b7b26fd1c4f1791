"""How a session ends: the hooks for that, and failures that no caller is there to raise."""

import contextlib
import dataclasses
import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from trainshed import errors
from trainshed.ipc import channel, rpc
from trainshed.ipc.packets import Kind
from trainshed.runtime import failures
from trainshed.training.hooks import Hooks
from trainshed.training.progress import ProgressTracker

logger = logging.getLogger(__name__)

_HOOK_WAIT_S = 5.0


class Lifecycle:
    """The program's thread, a background thread and a stop may all come here at once."""

    def __init__(self, rank: int, hooks: Hooks, progress: ProgressTracker, in_job: bool) -> None:
        self._rank = rank
        self._hooks = hooks
        self._progress = progress
        self._in_job = in_job
        self._background_error: BaseException | None = None
        self._calling = threading.RLock()
        self._called: set[str] = set()

    def check(self) -> None:
        if self._background_error:
            raise self._background_error

    def shut_down(self) -> None:
        self._once("before_worker_shutdown", lambda: self._hooks.call("before_worker_shutdown"))

    def after_exception(self, exceptions: dict[int, BaseException]) -> None:
        """On rank 0."""
        _logging_errors(
            lambda: self._once("after_exception", lambda: self._hooks.after_exception(exceptions))
        )

    def fail(self, error: BaseException) -> None:
        self._progress.send()
        if self._rank == 0:
            self.after_exception({0: error})
        elif self._in_job and self._hooks.has("after_exception"):
            question = "after_exception", {self._rank: rpc.portable(error)}
            failure = failures.from_exception(error, self._rank, time.time())
            if failure and not failure.collateral:
                _logging_errors(lambda: rpc.ask(question, _HOOK_WAIT_S))
        _logging_errors(self.shut_down)

    def fail_in_background(self, error: BaseException) -> None:
        """The program may not call us again for hours, so the agent is told to stop it."""
        if self._background_error:
            return
        self._background_error = error
        traceback.print_exception(error)
        self._tell_agent(error)

    @contextlib.contextmanager
    def making_permanent_errors_final(self) -> Iterator[None]:
        """A program that caught one would train on without checkpoints, and seem to succeed."""
        try:
            yield
        except errors.PermanentError as error:
            if not self._background_error:
                self._background_error = error
                self._tell_agent(error)
            raise

    def _tell_agent(self, error: BaseException) -> None:
        failure = failures.from_exception(error, self._rank, time.time())
        if self._in_job and failure:
            self.fail(error)
            channel.send(Kind.FATAL, dataclasses.asdict(failure))

    def before_kill(self, failed_ranks: dict[int, str], ask_for_time: Callable[[], None]) -> None:
        self._progress.send()
        if self._hooks.has("after_exception") or self._hooks.has("before_worker_shutdown"):
            ask_for_time()
        if self._rank == 0 and failed_ranks:
            self.after_exception(
                {rank: RuntimeError(f"rank {rank} {how}") for rank, how in failed_ranks.items()}
            )
        _logging_errors(self.shut_down)

    def _once(self, name: str, call: Callable[[], None]) -> None:
        with self._calling:
            if name not in self._called:
                self._called.add(name)
                call()


def _logging_errors(call: Callable[[], object]) -> None:
    """A hook's error must not hide the failure that it was told of."""
    try:
        call()
    except Exception:
        logger.exception("A callback failed while the worker was ending")
