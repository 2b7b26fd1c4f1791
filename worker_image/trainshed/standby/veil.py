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

_ABSENT = object()


@dataclasses.dataclass(kw_only=True, eq=False)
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
    used: set[str] = dataclasses.field(default_factory=set)  # the names that it has imported
    # What it has imported from earlier steps' modules: each one's names, and the full name.
    borrowed: list[tuple[dict[str, object], str]] = dataclasses.field(default_factory=list)
    # What it has added to earlier modules. Through those, a program would get a hidden one.
    attributes: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    taken: list[tuple[dict[str, object], str, object]] = dataclasses.field(default_factory=list)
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
        self._imported = imported
        # As they are after all steps, since an import may patch an earlier one too.
        self._bound = {step: _values(step) for step in imported}
        for step in imported:
            for module, attribute in step.attributes:
                if attribute in (names := modules.names_of(sys.modules.get(module))):
                    step.taken.append((names, attribute, names.pop(attribute)))
        for name, step in self._steps.items():
            step.modules[name] = sys.modules.pop(name, step.modules[name])

    def begin(self) -> None:
        self._sockets = _count_sockets()
        for call in self._postponed:
            call()

    def hides(self, name: str) -> bool:
        return name in self._steps

    def lift(self, name: str) -> list[tuple[str, Setting, Setting]]:
        """Show `name`, what it uses and what came before it. Return those steps, for the record."""
        with self._lock:
            return list(self._lift(name))

    def _lift(self, name: str) -> Iterator[tuple[str, Setting, Setting]]:
        if not (asked := self._steps.get(name)):  # another thread was first
            return
        earlier, needed = self._left[: self._left.index(asked) + 1], {asked}
        for step in reversed(earlier):
            needed |= self._used_by(step) if step in needed else set()
        for step in earlier:
            before = setting.current()
            changes = setting.changes(step.before, before)
            # A program that resumes may import early what it first imported to save.
            is_due = not any(one in step.read or setting.matters_unread(one) for one in changes)
            if step not in needed and not (is_due and self._used_by(step) <= {step}):
                continue
            self._check(step, before, changes, is_asked=step is asked)
            self._left.remove(step)
            sys.modules.update(step.modules)  # type: ignore[arg-type]
            for shown in step.modules:
                self._steps.pop(shown, None)
            for names, attribute, value in step.taken:
                names.setdefault(attribute, value)
            written = setting.changes(step.before, step.after)
            if written.pop(setting.PATH, None):
                _extend_path(_path(step.before), _path(step.after))
            setting.apply(written)
            for number, output in step.output.items():
                with contextlib.suppress(OSError), open(number, "wb", closefd=False) as stream:
                    stream.write(output)
            yield step.name, before, setting.current()

    def _used_by(self, step: Imported) -> set[Imported]:
        """Those that are still hidden."""
        return {self._steps[name] for name in self._steps.keys() & step.used}

    def _check(
        self, step: Imported, now: Setting, changes: setting.Changes, *, is_asked: bool
    ) -> None:
        is_statement = modules.is_asked_at_top_level()
        earlier = [] if is_statement else self._imported[: self._imported.index(step)]
        for name in changes:
            # A lazy import comes amid the program's work, whose variables are often new in each
            # run, and it may come before the line that sets one.
            is_early = any(one.before.get(name) == now.get(name) for one in earlier)
            if name in step.read or (
                setting.matters_unread(name)
                and not is_early
                and (step.reads_unseen or (is_asked and is_statement and not self._has_company()))
            ):
                what = f"{setting.describe(name)} is not the same in each attempt"
                self._give_up(step, what, name, now.get(name))
        for directory in set(_path(now)).symmetric_difference(_path(step.before)):
            if file := modules.first_importable(directory, modules.listing(directory), step.sought):
                self._give_up(step, f"{file} is not on sys.path in each attempt")
        for name in step.modules.keys() & sys.modules.keys():
            self._give_up(step, f"the program puts its own {name} in sys.modules")
        for (_, name), old, new in zip(
            step.borrowed, self._bound[step], _values(step), strict=True
        ):
            if not (new is old or new is _ABSENT or old is _ABSENT or modules.is_ours(new)):
                self._give_up(step, f"the program has replaced {name}, which is used")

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


def _values(step: Imported) -> list[object]:
    return [names.get(name.rpartition(".")[2], _ABSENT) for names, name in step.borrowed]


def _path(found: Setting) -> list[str]:
    return found[setting.PATH].split("\0")


def _extend_path(before: list[str], after: list[str]) -> None:
    """As an import did, though the path may now hold other entries."""
    first = next((index for index, entry in enumerate(after) if entry in before), 0)
    kept = [entry for entry in sys.path if entry in after or entry not in before]
    sys.path[:] = after[:first] + kept + [entry for entry in after[first:] if entry not in before]


def _count_sockets() -> int:
    return sum(link.startswith("socket:") for link in handover.open_descriptors().values())
