"""Takes a record's steps in a standby, and finds the modules that cannot be imported ahead.

A module is left to the worker if its import reads a variable whose value is not known yet, opens a
device, needs one of the user's files or fails. So are the modules that import it. No import can be
undone, so a standby that finds one is only a trial: it notes what those modules import in turn, and
the next standby takes these as steps in their place.
"""

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from trainshed.launchers import world
from trainshed.runtime import failures
from trainshed.standby import handover, modules, reads, setting
from trainshed.standby.handover import Message
from trainshed.standby.veil import Imported

_DEVICE = re.compile(r"/dev/(?!null|zero|u?random|tty|pts/|shm/)")

_Step = tuple[str, setting.Changes, setting.Changes]  # the module, and the settings around it


class Importer:
    """`on_trial` is called as soon as this process can no longer become a worker.

    `offered` gives the variables that an offer changes, if one is waiting.
    """

    def __init__(
        self,
        lesson: Message,
        outputs: dict[int, IO[bytes]],
        on_trial: Callable[[], None],
        offered: Callable[[], setting.Changes | None],
    ) -> None:
        self.lesson = lesson
        self.imported: list[Imported] = []
        self.is_trial = False
        self.place: setting.Changes | None = None  # as an offer gave it, before any import read it
        self.reads = reads.Reads(self._note_read)
        # The reason for each, if the user should hear of it, and the steps within it.
        self.left: dict[str, str] = dict(lesson["left"])
        self.within: dict[str, list[_Step]] = dict(lesson["within"])
        self._base = setting.current()
        self._outputs = outputs
        self._on_trial = on_trial
        self._offered = offered
        self._steps: list[tuple[_Step, str]] = []
        self._taken = 0
        self._last: setting.Changes = {}
        self._step: Imported | None = None
        self._stack: list[str] = []
        self._devices = _devices()
        self._native = _native_code()
        self._stamps: dict[str, object] = {}
        self._lazy: dict[str, set[str]] = {}  # the names that each lazy module has had so far
        self._listings: dict[str, set[str]] = {}
        self.learn(lesson)
        modules.observe(self._begin)

    @property
    def is_done(self) -> bool:
        return self._taken >= len(self._steps)

    def learn(self, lesson: Message) -> None:
        """A later one has only gained steps."""
        self.lesson, settings = lesson, lesson["settings"]
        self._steps = [
            (step, name)
            for name, before, after in lesson["steps"]
            for step in self._ahead((name, settings[before], settings[after]), set())
        ]

    def take_step(self) -> None:
        (name, before, after), recorded = self._steps[self._taken]
        self._taken += 1
        # Only what the program changed: what an import sets may be this process's own.
        between = setting.changes(*(setting.changed(self._base, s) for s in (self._last, before)))
        setting.apply({k: v and "" if k in world.NEW_VARIABLES else v for k, v in between.items()})
        self._last = after
        if name in sys.modules:
            return
        for directory in set(map(os.path.abspath, sys.path)) - self._listings.keys():
            self._listings[directory] = modules.listing(directory)
        known = set(sys.modules)
        step = self._step = Imported(name=name, recorded=recorded, before=setting.current())
        try:
            with modules.noting_use(step.used):
                importlib.import_module(name)
        except BaseException as error:
            self._leave([name], f"fails with {failures.headline(error)}")
        self._stack = [name]
        for variable in self.reads.kept():
            self._note_read(variable, is_past=True)
        self._step, self._stack = None, []
        self._finish(step, known)

    def misfit(self) -> str | None:
        """What has changed on disk since the record was made, or its steps were taken."""
        for file, checksum in self.lesson["files"].items():
            if modules.checksum(file) != checksum:
                return f"{file} has changed"
        sought = {name for step in self.imported for name in step.sought}
        for directory, entries in self._listings.items():
            new = modules.listing(directory) ^ entries
            if file := modules.first_importable(directory, new, sought):
                return f"{file} has come or gone"
        changed = (file for file, stamp in self._stamps.items() if _stamp(file) != stamp)
        return next((f"{file} has changed" for file in changed), None)

    def _ahead(self, step: _Step, seen: set[str]) -> Iterator[_Step]:
        if not _is_within(step[0], self.lesson["left"]):
            yield step
        elif step[0] not in seen:
            seen.add(step[0])
            for inner in self.lesson["within"].get(step[0], ()):
                yield from self._ahead(inner, seen)

    def _finish(self, step: Imported, known: set[str]) -> None:
        step.after = setting.current()
        native, self._native = self._native, _native_code()
        step.reads_unseen |= not self._native <= native
        for name, had in self._lazy.items():
            names = modules.names_of(sys.modules.get(name))
            gained = names.keys() - had
            step.attributes += [
                (name, one) for one in gained if _is_from_elsewhere(names[one], name)
            ]
            had |= gained
        step.borrowed = list(self._borrowed(step))
        for name, module in list(sys.modules.items()):
            if not (name in known or modules.is_standard(name) or name.startswith("__m")):
                step.modules[name] = module
                package, _, child = name.rpartition(".")
                if (
                    package in known
                    and modules.names_of(sys.modules.get(package)).get(child) is module
                ):
                    step.attributes.append((package, child))
                names = modules.names_of(module)
                if "__getattr__" in names or hasattr(type(module), "__getattr__"):
                    self._lazy[name] = set(names)
                if file := modules.file_of(module):
                    self._stamps[file] = _stamp(file)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        for number, output in self._outputs.items():
            if written := os.pread(output.fileno(), os.fstat(output.fileno()).st_size, 0):
                step.output[number] = written
                output.truncate(0)
        self.imported.append(step)

    def _borrowed(self, step: Imported) -> Iterator[tuple[dict[str, object], str]]:
        earlier = {name for one in self.imported for name in one.modules}
        used = set(step.used)
        for lazy, member in step.attributes:  # a lazy module has fetched it from its home
            value = modules.names_of(sys.modules.get(lazy)).get(member)
            if issubclass(type(value), type | types.FunctionType):
                used.add(f"{value.__module__}.{member}")
        for name in used:
            module, _, member = name.rpartition(".")
            if module in earlier:
                names = modules.names_of(sys.modules.get(module))
                public = (one for one in names if not one.startswith("_"))
                for one in names.get("__all__", public) if member == "*" else [member]:
                    yield names, f"{module}.{one}"

    def _begin(self, name: str) -> Callable[[], None] | None:
        if not self._step or threading.current_thread() is not threading.main_thread():
            return None
        package = name.rpartition(".")[0]
        if not package:
            self._step.sought.add(name)
        if not modules.file_of(sys.modules.get(package)) and (file := self._own_file(name)):
            self._leave([*self._stack, name], f"needs the program's own {file}")
            raise ModuleNotFoundError(name, name=name)
        if reasons := [why for left, why in self.left.items() if _is_within(name, [left])]:
            self._leave(self._stack, reasons[0], is_cause=False)
        self._look_for_devices()
        importer, before = self._stack[-1:], self._changes()
        self._stack.append(name)

        def end() -> None:
            self._look_for_devices()
            self._stack.pop()
            if importer and modules.file_of(sys.modules.get(name)):
                steps = self.within.setdefault(importer[0], [])
                if not (modules.is_standard(name) or any(name == step[0] for step in steps)):
                    steps.append((name, before, self._changes()))

        return end

    def _changes(self) -> setting.Changes:
        return setting.changes(self._base, setting.current())

    def _own_file(self, name: str) -> str | None:
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            spec = importlib.util.find_spec(name)
            file = spec.origin if spec and spec.has_location else None
            if file and not modules.is_installed(name, file, self.lesson["own"]):
                return None if self._is_generated(os.path.dirname(file)) else file
        return None

    def _is_generated(self, directory: str) -> bool:
        """Whether an import has put it on `sys.path`, and it is this process's alone."""
        paths = (one.get(setting.PATH) or "" for one in [self._base, *self.lesson["settings"]])
        return directory in sys.path and not any(directory in path.split("\0") for path in paths)

    def _look_for_devices(self) -> None:
        for device in _devices() - self._devices:
            self._devices.add(device)
            self._leave(self._stack, f"opens {device}, which a standby must not hold")

    def _note_read(self, name: str | None, *, is_past: bool = False) -> None:
        if not self._step:
            return
        if name is None:
            self._step.reads_unseen = True
            return
        self._step.read.add(name)
        if name in world.NEW_VARIABLES and name in setting.current():
            self._leave(self._stack, f"reads {name}, which is new in each attempt")
        is_unknown = name in world.PLACE_VARIABLES and not self.lesson["placed"]
        if is_unknown and (is_past or not self._take_place(self._step)):
            self._leave(self._stack, "")

    def _take_place(self, step: Imported) -> bool:
        """A spare may be needed before its first import has ended."""
        if self.place is None and (offered := self._offered()) is not None:
            self.place = {k: v for k, v in offered.items() if k in world.PLACE_VARIABLES}
            setting.apply(self.place)
            step.before = setting.changed(step.before, self.place)
        return self.place is not None

    def _leave(self, names: list[str], why: str, *, is_cause: bool = True) -> None:
        if why and names and is_cause:
            why = f"importing {names[0]} {why}"
        for name in names:
            self.left.setdefault(name, why)
        if not self.is_trial:
            self.is_trial = True
            self._on_trial()

    def findings(self) -> Message:
        within = {name: steps for name, steps in self.within.items() if _is_within(name, self.left)}
        return {"left": self.left, "within": within}


def _is_within(name: str, packages: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def _is_from_elsewhere(value: object, lazy_module: str) -> bool:
    """Whether the lazy module would find it again, and not make another."""
    if issubclass(type(value), type | types.FunctionType):
        home = str(getattr(value, "__module__", ""))
        found = modules.names_of(sys.modules.get(home)).get(getattr(value, "__name__", ""))
        return home != lazy_module and found is value
    return sys.modules.get(modules.names_of(value).get("__name__", "")) is value


def _devices() -> set[str]:
    return set(filter(_DEVICE.match, handover.open_descriptors().values()))


def _native_code() -> set[bytes]:
    """The shared objects that are loaded from installed packages."""
    with open("/proc/self/maps", "rb") as file:
        return set(
            re.findall(rb"(?m) r-xp [^/\n]*(/(?!.*/lib-dynload/).*-packages/.*)$", file.read())
        )


def _stamp(file: str) -> object:
    with contextlib.suppress(OSError):
        found = os.stat(file)
        return found.st_mtime_ns, found.st_size
    return None
