"""Hides what a standby has imported, until its program asks for it.

That is where a fresh worker would have imported it. So that is where the setting must be the same,
and where the import's output and its changes to the setting belong.
"""

import contextlib
import dataclasses
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import NoReturn

from trainshed.ipc import channel
from trainshed.ipc.packets import Kind
from trainshed.protocol.messages import STANDBY_UNFIT, Failure
from trainshed.runtime import ranks
from trainshed.standby import handover, modules, setting
from trainshed.standby.setting import Setting


@dataclasses.dataclass(kw_only=True)
class Imported:
    """One step that a standby has taken."""

    name: str
    recorded: str  # the record's step, of which this may be a part
    before: Setting
    after: Setting = dataclasses.field(default_factory=dict)
    read: set[str] = dataclasses.field(default_factory=set)
    reads_unseen: bool = False  # it has loaded native code, or gone through all the variables
    sought: set[str] = dataclasses.field(default_factory=set)  # top-level names, found or not
    modules: dict[str, object] = dataclasses.field(default_factory=dict)
    output: dict[int, bytes] = dataclasses.field(default_factory=dict)  # by descriptor


class Veil:
    """`postponed` are calls that the imports made, and that must follow the runner's own."""

    def __init__(
        self,
        imported: list[Imported],
        postponed: Collection[Callable[[], object]],
        start_over: Callable[[], NoReturn],
    ) -> None:
        self._left = list(imported)
        self._postponed = postponed
        self._start_over = start_over
        self._pid = os.getpid()
        self._sockets = 0
        self._lock = threading.RLock()
        self._steps = {name: step for step in imported for name in step.modules}
        self._attributes: dict[str, dict[str, object]] = {}
        for name, step in self._steps.items():
            package, _, child = name.rpartition(".")
            # Or `torch._dynamo` would be there with no import, and so still be hidden.
            if package in sys.modules and package not in step.modules:
                names = getattr(sys.modules[package], "__dict__", {})
                if isinstance(names, dict) and child in names and names[child] is sys.modules[name]:
                    self._attributes[name] = names
                    del names[child]
        for name, step in self._steps.items():
            step.modules[name] = sys.modules.pop(name)

    def begin(self) -> None:
        self._sockets = _count_sockets()
        for call in self._postponed:
            call()

    def hides(self, name: str) -> bool:
        return name in self._steps

    def lift(self, name: str) -> list[tuple[str, Setting, Setting]]:
        """Show `name` and all before it, which it may use. Return those steps, for the record."""
        with self._lock:
            return list(self._lift(name))

    def _lift(self, name: str) -> Iterator[tuple[str, Setting, Setting]]:
        while name in self._steps:
            step, before = self._left.pop(0), setting.current()
            self._check(step, before, is_asked=name in step.modules)
            sys.modules.update(step.modules)  # type: ignore[arg-type]
            for shown, module in step.modules.items():
                del self._steps[shown]
                if shown in self._attributes:
                    self._attributes.pop(shown)[shown.rpartition(".")[2]] = module
            written = setting.changes(step.before, step.after)
            if written.pop(setting.PATH, None):
                _extend_path(_path(step.before), _path(step.after))
            setting.apply(written)
            for number, output in step.output.items():
                with contextlib.suppress(OSError), open(number, "wb", closefd=False) as stream:
                    stream.write(output)
            yield step.name, before, setting.current()

    def _check(self, step: Imported, now: Setting, *, is_asked: bool) -> None:
        changes = setting.changes(step.before, now)
        # A lazy import comes amid the program's work, whose variables are often new in each run.
        is_opening = is_asked and changes and modules.is_asked_at_top_level()
        is_wary = step.reads_unseen or (is_opening and not self._has_company())
        for name in changes:
            if name in step.read or (is_wary and setting.matters_unread(name)):
                what = f"{setting.describe(name)} is not the same in each attempt"
                self._give_up(step, what, name, now.get(name))
        for directory in set(_path(now)).symmetric_difference(_path(step.before)):
            if file := modules.first_importable(directory, modules.listing(directory), step.sought):
                self._give_up(step, f"{file} is not on sys.path in each attempt")
        for name in step.modules.keys() & sys.modules.keys():
            self._give_up(step, f"the program puts its own {name} in sys.modules")

    def _has_company(self) -> bool:
        """Whether other processes know of this one, and would miss it."""
        is_fork = os.getpid() != self._pid
        return is_fork or bool(channel.calls_begun) or _count_sockets() > self._sockets

    def _give_up(
        self, step: Imported, what: str, variable: str = "", value: str | None = None
    ) -> NoReturn:
        why = f"{what} when {step.name} is imported"
        fields = {"step": step.recorded, "why": why, "variable": variable, "value": value}
        channel.send(Kind.UNFIT, fields)
        if not self._has_company():
            self._start_over()
        summary, rank = f"must start afresh, because {why}", ranks.current().rank
        failure = Failure(rank=rank, reason=STANDBY_UNFIT, summary=summary, time=time.time())
        channel.send(Kind.FATAL, dataclasses.asdict(failure))
        os._exit(1)


current: Veil | None = None  # in a worker that was a standby


def _path(found: Setting) -> list[str]:
    return found[setting.PATH].split("\0")


def _extend_path(before: list[str], after: list[str]) -> None:
    """As an import did, though the path may now hold other entries."""
    first = next((index for index, entry in enumerate(after) if entry in before), 0)
    kept = [entry for entry in sys.path if entry in after or entry not in before]
    sys.path[:] = after[:first] + kept + [entry for entry in after[first:] if entry not in before]


def _count_sockets() -> int:
    return sum(link.startswith("socket:") for link in handover.open_descriptors().values())
