"""Work side by side. Python's own pools refuse it once a program has begun to exit."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from trainshed.runtime import background

T = TypeVar("T")

THREADS = 24
BUDGET_BYTES = 48 * 1024 * 1024  # of files under way; a larger file has it to itself


class Task(Generic[T]):
    """Begins at once, in a thread of its own."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._done = threading.Event()
        self._error: BaseException | None = None

        def run() -> None:
            try:
                self._value = work()
            except BaseException as error:
                self._error = error
            self._done.set()

        try:
            background.start_with_signals_blocked(run)
        except RuntimeError:  # no thread can be had
            run()

    def wait(self) -> None:
        self._done.wait()

    def result(self) -> T:
        self.wait()
        if self._error:
            raise self._error
        return self._value


def each(
    work: Callable[[T], object], items: Iterable[T], size: Callable[[T], int] = lambda _: 0
) -> None:
    """After an error no item is begun, and it is raised once those under way have ended."""
    left = sorted(items, key=size, reverse=True)
    changed = threading.Condition()
    errors: list[BaseException] = []
    used = 0

    def may_go_on() -> bool:
        return bool(errors) or not (left and used) or used + size(left[-1]) <= BUDGET_BYTES

    def serve() -> None:
        nonlocal used
        while True:
            with changed:
                changed.wait_for(may_go_on)
                if errors or not left:
                    return
                item = left.pop()
                used += size(item)
            try:
                work(item)
            except BaseException as error:
                errors.append(error)
            with changed:
                used -= size(item)
                changed.notify_all()

    if len(left) == 1 or THREADS == 1:
        serve()
    else:
        try:
            for task in [Task(serve) for _ in range(min(THREADS, len(left)))]:
                task.wait()
        except BaseException as error:  # a signal handler's, which must not wait for storage
            errors.append(error)
            raise
    if errors:
        raise errors[0]
