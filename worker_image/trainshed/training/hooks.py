"""Finds the hooks of a run's callbacks, and calls them."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from trainshed import errors
from trainshed.runtime import entry, failures
from trainshed.training.options import RunContext, TrainingReport

_IN_PODS = (
    "after_init_train_context",
    "before_worker_shutdown",
    "on_report",
    "on_checkpoint_sync",
    "on_checkpoint_transfer",
    "after_report",
    "after_exception",
)
_IN_OPERATOR = (
    "after_controller_start",
    "on_controller_start_worker_group",
    "after_controller_state_update",
    "before_controller_execute_failure_decision",
    "before_controller_execute_resize_decision",
    "before_controller_shutdown",
    "after_controller_finish",
    "before_controller_abort",
    "before_init_train_context",
    "after_execution_group_start",
    "before_execution_group_shutdown",
    "on_worker_group_start",
    "before_worker_group_start",
    "after_worker_group_start",
    "after_worker_group_training_start",
    "after_worker_group_poll_status",
    "on_worker_group_shutdown",
    "before_worker_group_shutdown",
    "after_worker_group_shutdown",
    "before_worker_group_abort",
    "after_worker_group_abort",
    "after_replica_group_start",
    "before_replica_group_shutdown",
)
_UNSUPPORTED = "after_health_decision"
_NOTHING = contextlib.nullcontext()

# Each takes a callback and one of its hook's arguments by name, and returns what to pass instead.
# `integrations.ray` adds one, which gives subclasses of Ray's callbacks Ray's types.
argument_converters: list[Callable[[object, str, Any], Any]] = []


def load(reference: str) -> object:
    """The callback that `module:name` names: an instance, or a class that takes no arguments."""
    found = entry.load(reference, "callback")
    if not inspect.isclass(found):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise _invalid(
            f"cannot make the callback {reference} ({failures.headline(error)}): "
            "name an instance, or a class that takes no arguments"
        ) from None
    return found()


class Hooks:
    def __init__(self, given: Sequence[object], run_context: RunContext) -> None:
        for callback in given:
            _check(callback)
        self._run_context = run_context
        self._having = {name: [c for c in given if hasattr(c, name)] for name in _IN_PODS}
        self._reporting = sorted(
            (
                (callback, _is_report_callback(callback))
                for callback in self._having["after_report"]
            ),
            key=lambda pair: pair[1],
        )

    def has(self, name: str) -> bool:
        return bool(self._having[name])

    def call(self, name: str) -> None:
        for callback in self._having[name]:
            getattr(callback, name)()

    def around(self, name: str) -> contextlib.AbstractContextManager[None]:
        return self._entered(name) if self._having[name] else _NOTHING

    def after_report(self, report: TrainingReport, metrics: list[dict[str, Any]]) -> None:
        for callback, takes_report in self._reporting:
            if takes_report:
                _call(callback, "after_report", training_report=report, metrics=metrics)
            else:
                _call(
                    callback,
                    "after_report",
                    run_context=self._run_context,
                    metrics=metrics,
                    checkpoint=report.checkpoint,
                )

    def after_exception(self, exceptions: dict[int, BaseException]) -> None:
        for callback in self._having["after_exception"]:
            _call(
                callback,
                "after_exception",
                run_context=self._run_context,
                worker_exceptions=exceptions,
            )

    @contextlib.contextmanager
    def _entered(self, name: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for callback in self._having[name]:
                stack.enter_context(getattr(callback, name)())
            yield


def _call(callback: object, name: str, **arguments: Any) -> None:
    for convert in argument_converters:
        arguments = {key: convert(callback, key, value) for key, value in arguments.items()}
    hook = getattr(callback, name)
    try:
        inspect.signature(hook).bind(**arguments)
    except TypeError:  # its parameters have names of their own
        hook(*arguments.values())
    else:
        hook(**arguments)


def _is_report_callback(callback: Any) -> bool:
    """Two interfaces have an `after_report`."""
    if any(base.__name__ == "ReportCallback" for base in type(callback).__mro__):
        return True
    parameters = inspect.signature(callback.after_report).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return "training_report" in named or len(named) == len(parameters) == 2


def _check(callback: object) -> None:
    about = f"cannot use the callback {getattr(callback, '__name__', type(callback).__name__)}"
    if misplaced := [name for name in _IN_OPERATOR if hasattr(callback, name)]:
        own = [name for name in misplaced if _is_overridden(callback, name)] or misplaced
        raise errors.PermanentError(
            "CallbackMisplaced",
            f"{about}: {own[0]} is a controller or worker-group hook. Those run in the operator, "
            "where an administrator installs them as plugins, not from runConfig.callbacks",
        )
    if _is_overridden(callback, _UNSUPPORTED):
        raise _invalid(f"{about}: there are no health checks, so {_UNSUPPORTED} would never run")
    if not any(hasattr(callback, name) for name in _IN_PODS):
        raise _invalid(f"{about}: it has none of the hooks {', '.join(_IN_PODS)}")


def _is_overridden(callback: object, name: str) -> bool:
    hook = getattr(callback, name, None)
    return hook is not None and not str(getattr(hook, "__module__", "")).startswith("ray.")


def _invalid(summary: str) -> errors.PermanentError:
    return errors.PermanentError("CallbackInvalid", summary)
