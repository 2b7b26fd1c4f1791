"""Notes which installed modules a worker imports, and tells the agent once that has settled.

A step of the record is an import that no installed module's own import made, with the setting
before and after it. Settings are given as changes to the one with which the program began.
"""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable

from trainshed.ipc import channel, control
from trainshed.ipc.packets import Kind, Packet
from trainshed.ipc.probe import ProbeResult
from trainshed.launchers.python_command import PythonCommand
from trainshed.protocol.job import Job
from trainshed.standby import SETTLE_S, SWITCH_VARIABLE, modules, setting, veil

_MAX_STEPS = 2000


def start(command: PythonCommand | None, job: Job) -> None:
    """Call just before the program runs."""
    if os.environ.get(SWITCH_VARIABLE) != "0":
        recorder = _Recorder(command, job)
        modules.observe(recorder.begin)
        control.on_probe.append(recorder.tell)
        channel.send(Kind.PROBE)  # if this process has started over, it may owe the agent one


class _Recorder:
    def __init__(self, command: PythonCommand | None, job: Job) -> None:
        entry = command.target if command and command.kind == "-m" else job.train_loop or ""
        self._own = [entry.partition(":")[0].partition(".")[0]]
        self._base = setting.current()
        self._files: dict[str, int | None] = {}
        if command and command.kind == "script":
            self._files[os.path.abspath(command.target)] = modules.checksum(command.target)
        self._settings: list[setting.Changes] = []
        self._steps: list[tuple[str, int, int]] = []
        self._size = 0
        self._stacks: dict[int, list[str]] = {}  # what each thread is importing, outermost first
        self._imported_at = time.monotonic()
        self._told: object = None
        self._veil = veil.current
        if self._veil:
            self._veil.begin()

    def begin(self, name: str) -> Callable[[], None] | None:
        stack = self._stacks.setdefault(threading.get_ident(), [])
        is_step = not any(map(self._is_installed, stack))
        if self._veil and self._veil.hides(name):
            for shown in self._veil.lift(name):
                if is_step:
                    self._note(*shown)
            return None
        before, size = (setting.current(), _private_bytes()) if is_step else (None, 0)
        stack.append(name)

        def end() -> None:
            stack.pop()
            if before is None or not (file := modules.file_of(sys.modules.get(name))):
                return
            if not self._is_installed(name):
                self._files[file] = modules.checksum(file)
            elif not modules.is_standard(name):
                self._size += max(_private_bytes() - size, 0)
                self._note(name, before, setting.current())

        return end

    def tell(self, probe: ProbeResult) -> None:
        news = len(self._steps), probe.trains
        if news == self._told or time.monotonic() < self._imported_at + SETTLE_S:
            return
        names = [name for stack in list(self._stacks.values()) for name in list(stack)]
        if not probe.trains and any(map(self._is_installed, names)):
            return
        self._told = news
        record = {
            "own": self._own,
            "steps": list(self._steps),
            "settings": list(self._settings),
            "files": dict(self._files),
            "size": self._size,
            "trains": probe.trains,
        }
        if agent := channel.current():
            agent.send(Packet(Kind.IMPORTS, parts=[json.dumps(record).encode()]))

    def _is_installed(self, name: str) -> bool:
        file = modules.file_of(sys.modules.get(name))
        return bool(file) and modules.is_installed(name, file, self._own)

    def _note(self, name: str, before: setting.Setting, after: setting.Setting) -> None:
        if len(self._steps) < _MAX_STEPS:
            self._steps.append((name, self._number(before), self._number(after)))
            self._imported_at = time.monotonic()

    def _number(self, found: setting.Setting) -> int:
        if (changes := setting.changes(self._base, found)) not in self._settings:
            self._settings.append(changes)
        return self._settings.index(changes)


def _private_bytes() -> int:
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as file:
        _, resident, shared, *_ = map(int, file.read().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0
