"""Calls one job's callbacks for the hooks that the controller owes."""

import asyncio
import contextlib
import functools
import inspect
import json
import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from trainshed.protocol import redaction
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import State
from trainshed_operator.callbacks import views
from trainshed_operator.callbacks.interfaces import OperatorCallback, WorkerGroupAbandonedError
from trainshed_operator.controller.core import scaling_policy
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.failures.failure_policy import FailureDecision

logger = logging.getLogger(__name__)

T = TypeVar("T")
CallbackFactory = Callable[[views.TrainRunContext], OperatorCallback]

_BLOCKS = {
    Hook.ENTER_GROUP_START: "on_worker_group_start",
    Hook.LEAVE_GROUP_START: "on_worker_group_start",
    Hook.ENTER_GROUP_SHUTDOWN: "on_worker_group_shutdown",
    Hook.LEAVE_GROUP_SHUTDOWN: "on_worker_group_shutdown",
}


class Dispatcher:
    """A callback's exception never escapes: the first is kept in `error` for the controller."""

    def __init__(
        self,
        job: TrainJob,
        factories: Sequence[CallbackFactory],
        may_act: Callable[[], bool] = lambda: True,
    ) -> None:
        self.error: str | None = None
        self.running: str | None = None  # the callback and the hook that are being called
        self.due = 0.0  # when that call should return, by time.monotonic()
        self.selector: dict[str, str] | None = None
        self.context_args: dict[str, list[Any]] = {}
        self._context = views.TrainRunContext(job)
        self._group: views.WorkerGroup | None = None
        self._open_block: list[tuple[OperatorCallback, str, Any]] | None = None
        self._callbacks: list[OperatorCallback] = []
        self._unmade = list(factories)
        self._may_act = may_act

    def open(self) -> None:
        self._make_callbacks()
        self.error = None  # a job that is under way must not die of an operator's restart

    def fire(
        self,
        hooks: Sequence[Hook],
        job: TrainJob,
        members: Sequence[Member],
        previous_state: State | None,
    ) -> None:
        self._context.job = job
        if Hook.BEFORE_RESIZE_DECISION in hooks:  # but none starts a group with a callback missing
            self._make_callbacks()
        for hook in hooks:
            if hook in (Hook.ENTER_GROUP_START, Hook.ENTER_GROUP_SHUTDOWN):
                self._enter(_BLOCKS[hook])
            elif hook in (Hook.LEAVE_GROUP_START, Hook.LEAVE_GROUP_SHUTDOWN):
                if self._open_block is None:  # an earlier operator entered it
                    self._enter(_BLOCKS[hook])
                self._leave(None)
            elif hook is Hook.ABANDON_BLOCK:
                self._leave(WorkerGroupAbandonedError(job.status.message))
            elif hook is Hook.ON_START_WORKER_GROUP:
                self._ask_for_selector()
            elif hook is Hook.BEFORE_INIT_TRAIN_CONTEXT:
                self._ask_for_context_args(self._worker_group(members))
            elif hook is Hook.BEFORE_INIT_REPLICA_CONTEXT:
                self._renew_context_args(views.ReplicaGroup.hooked(job, members))
            else:
                self._call(hook, self._arguments(hook, members, previous_state))

    def tell_of_block(self, hook: str | None) -> None:
        self._call("after_plugin_blocks", (hook,))

    def close(self) -> None:
        self._leave(WorkerGroupAbandonedError("the job was deleted"))
        self._call("close", ())

    def _make_callbacks(self) -> None:
        for factory in self._while_leading(self._unmade):
            with self._blaming(factory, "__init__"):
                self._callbacks.append(factory(self._context))
                self._unmade.remove(factory)

    def _arguments(
        self, hook: Hook, members: Sequence[Member], previous_state: State | None
    ) -> tuple[Any, ...]:
        job = self._context.job
        match hook:
            case Hook.AFTER_CONTROLLER_START:
                return (self._context,)
            case Hook.AFTER_STATE_UPDATE:
                return previous_state, job.status.state
            case Hook.BEFORE_RESIZE_DECISION:
                return (scaling_policy.ResizeDecision(job.status.workers),)
            case Hook.BEFORE_FAILURE_DECISION:
                ending = job.status.controller.ending
                return (FailureDecision.RAISE if ending else FailureDecision.RETRY,)
            case Hook.AFTER_CONTROLLER_FINISH:
                return (job.status,)
            case Hook.AFTER_POLL:
                return (views.WorkerGroupPollStatus.of(members),)
            case Hook.AFTER_GROUP_START | Hook.AFTER_TRAINING_START | Hook.BEFORE_GROUP_SHUTDOWN:
                return (self._worker_group(members),)
            case Hook.BEFORE_REPLICA_GROUP_SHUTDOWN | Hook.AFTER_REPLICA_GROUP_START:
                return (views.ReplicaGroup.hooked(job, members),)
            case Hook.BEFORE_CONTROLLER_SHUTDOWN | Hook.BEFORE_CONTROLLER_ABORT:
                return ()
            case _:
                return (views.WorkerGroupContext.of(job),)

    def _worker_group(self, members: Sequence[Member]) -> views.WorkerGroup:
        """The group as it started: by its shutdown, lost pods may have been replaced."""
        if self._group is None or self._group.attempt != self._context.job.status.attempt:
            self._group = views.WorkerGroup.of(self._context.job, members)
        return self._group

    def _ask_for_selector(self) -> None:
        config = self._context.job.spec.scaling_config
        workers = self._context.job.status.workers
        self.selector = None

        def take(selector: dict[str, str]) -> None:
            if not all(isinstance(text, str) for pair in selector.items() for text in pair):
                raise TypeError("a label selector maps strings to strings")
            self.selector = dict(selector)

        self._call(Hook.ON_START_WORKER_GROUP, (), take, scaling_config=config, num_workers=workers)

    def _ask_for_context_args(self, group: views.WorkerGroup) -> None:
        self.context_args = {}

        def take(args: dict[str, list[Any]]) -> None:
            for key, values in json.loads(json.dumps(args)).items():
                if not isinstance(values, list) or len(values) != len(group):
                    raise ValueError(f"{key!r} needs a list of one value for each of the workers")
                if key in self.context_args:
                    raise ValueError(f"another callback has already returned {key!r}")
                self.context_args[key] = values

        self._call(Hook.BEFORE_INIT_TRAIN_CONTEXT, (group.workers,), take)

    def _renew_context_args(self, group: views.ReplicaGroup) -> None:
        """The hook sees only the new workers, but `context_args` stays indexed by world rank."""
        everyones, first = self.context_args, group.workers[0].world_rank
        self._ask_for_context_args(group)
        for key, values in self.context_args.items():
            by_rank = everyones.setdefault(key, [None] * self._context.job.status.workers)
            by_rank[first : first + len(values)] = values
        self.context_args = everyones

    def _call(
        self,
        hook: str,
        arguments: tuple[Any, ...],
        take: Callable[[Any], None] | None = None,
        **keywords: Any,
    ) -> None:
        for callback in self._having(hook):
            with self._blaming(type(callback), hook):
                result = getattr(callback, hook)(*arguments, **keywords)
                if inspect.iscoroutine(result):  # Ray's before_controller_shutdown is async
                    result = asyncio.run(result)
                if result and take:
                    take(result)

    def _enter(self, hook: str) -> None:
        self._open_block = []
        for callback in self._having(hook):
            with self._blaming(type(callback), hook):
                manager = getattr(callback, hook)()
                manager.__enter__()
                self._open_block.append((callback, hook, manager))

    def _leave(self, error: Exception | None) -> None:
        entered, self._open_block = self._open_block or [], None
        for callback, hook, manager in self._while_leading(entered[::-1]):
            with self._blaming(type(callback), hook):
                manager.__exit__(type(error) if error else None, error, None)

    def _having(self, hook: str) -> Iterator[OperatorCallback]:
        return self._while_leading([each for each in self._callbacks if hasattr(each, hook)])

    def _while_leading(self, items: Sequence[T]) -> Iterator[T]:
        """By the time that a hook returns, another operator may have taken the job over."""
        return (item for item in list(items) if self._may_act())

    @contextlib.contextmanager
    def _blaming(self, culprit: Any, hook: str) -> Iterator[None]:
        culprit = culprit.func if isinstance(culprit, functools.partial) else culprit
        self.due = time.monotonic() + getattr(culprit, "slowest_hook_s", 0)
        self.running = f"{culprit.__name__}.{hook}"
        try:
            yield
        except BaseException as error:  # such as sys.exit(), or an async hook's cancellation
            on_main_thread = threading.current_thread() is threading.main_thread()
            if isinstance(error, KeyboardInterrupt) and on_main_thread:
                raise
            # Unlike str(), this cannot raise in its turn.
            text = str(traceback.TracebackException.from_exception(error))
            what = f"callback {self.running} raised {type(error).__name__}: {text}"
            if entry_point := getattr(culprit, "entry_point", None):
                what = f"plug-in {entry_point}: {what}"
            what = redaction.without_credentials(what)
            job = self._context.job
            logger.exception("%s/%s: %s", job.namespace, job.name, what)
            self.error = self.error or what
        finally:
            self.running = None
