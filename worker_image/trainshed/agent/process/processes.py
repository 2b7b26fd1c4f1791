"""The agent's descendants: it starts, reaps and kills them, however they detach themselves.

Every worker leads a new session, and no process can move into an existing one. So a descendant in
a session that the agent found at its start is not a worker's (a wrapper's daemon, say): it is left
alone.
"""

import asyncio
import collections
import contextlib
import itertools
import os
import pathlib
import re
import signal
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from trainshed.agent import log

KILL_TIMEOUT_S = 60.0  # freeing hundreds of gigabytes, or a GPU, takes a while

_PR_SET_CHILD_SUBREAPER = 36
_PF_EXITING = 0x4
_CENSUS_LIFE_S = 0.01
_SHELL = re.compile(r"(ba|da|a|z|k)?sh|busybox")
_SCRIPT_DESCRIPTORS = (255, 10)  # where bash, and the other shells, keep their script open
_MAX_SCRIPT_CHARACTERS = 64 << 10


class UnkillableError(Exception):
    """A process outlives SIGKILL, so this pod can run no further attempt."""


class Child(NamedTuple):
    pid: int
    exit_code: asyncio.Future[int]  # negative for a signal


class Status(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    session: int
    exiting: bool
    started: int  # in clock ticks


_census: tuple[float, list[Status]] = 0, []
# By the standby that runs a script's program, the Python that the script started for it. Here the
# standby has that one's place among the script's processes, and that one is of no interest.
stand_ins: dict[int, Status] = {}


def status(pid: int) -> Status | None:
    found = _own_status(pid)
    if not (found and (stand_in := stand_ins.get(found.session))):
        return found
    if pid == found.session and (now := _own_status(stand_in.pid)):
        found = found._replace(parent=now.parent, started=now.started)
    return found._replace(session=stand_in.session)


def as_its_script_sees(pid: int) -> int:
    return stand_ins[pid].pid if pid in stand_ins else pid


def _own_status(pid: int) -> Status | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            before, _, after = file.read().decode(errors="replace").rpartition(")")
        state, parent, _, session, _, _, flags, *rest = after.split()
        started = int(rest[12])
    except (OSError, ValueError, IndexError):
        return None
    name = before.partition("(")[2]
    exiting = bool(int(flags) & _PF_EXITING)
    return Status(pid, name, state, int(parent), int(session), exiting, started)


def start_order(pids: Sequence[int]) -> list[tuple[int, int]]:
    """Values that sort as the processes were started. Pids alone wrap around."""
    return [(found.started, found.pid) for found in map(status, pids) if found]


def is_running(pid: int) -> bool:
    found = status(pid)
    return bool(found and not found.exiting)


def threads(pid: int) -> list[Status]:
    """The main thread first."""
    with contextlib.suppress(OSError):
        numbers = sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=lambda one: one != pid)
        return list(filter(None, map(status, numbers)))
    return []


def family(leader: int, detached: Collection[int] = ()) -> list[Status]:
    """The processes of a session, those that have left it, and all that descend from them."""
    global _census
    if time.monotonic() > _census[0]:  # a stop asks twice for each worker, and a restart waits
        taken = list(filter(None, map(status, visible_pids())))
        _census = time.monotonic() + _CENSUS_LIFE_S, taken
    hidden = {(stand_in.pid, stand_in.started) for stand_in in stand_ins.values()}
    everyone = [one for one in _census[1] if (one.pid, one.started) not in hidden]
    sessions = {leader} | {process.session for process in everyone if process.pid in detached}
    found = [process for process in everyone if process.session in sessions]
    others = [process for process in everyone if process.session not in sessions]
    for process in found:
        found += [other for other in others if other.parent == process.pid]
    return found


def ancestors(pid: int, root: int) -> list[int]:
    """From its parent up to `root`, or as far as the agent's children."""
    found: list[int] = []
    while pid != root and (process := status(pid)) and process.parent not in (0, os.getpid()):
        found.append(pid := process.parent)
    return found


def read(pid: int, name: str) -> bytes:
    """A file of /proc, or nothing."""
    try:
        return pathlib.Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def field(pid: int, name: str) -> bytes:
    """One of /proc's status."""
    return read(pid, "status").partition(f"\n{name}:".encode())[2].partition(b"\n")[0].strip()


def catches(pid: int, number: int) -> bool:
    """Whether the process has a handler for a signal."""
    return _has_bit(field(pid, "SigCgt"), number)


def ignores(pid: int, number: int) -> bool:
    return _has_bit(field(pid, "SigIgn"), number)


def handles_sigterm(pid: int) -> bool:
    """Whether it has a handler, or holds the signal off for now."""
    return catches(pid, signal.SIGTERM) or _has_bit(field(pid, "SigBlk"), signal.SIGTERM)


def is_python(pid: int) -> bool:
    return os.path.basename(_link(pid, "exe")).startswith("python")


def reads_a_pipe(pid: int) -> bool:
    return _link(pid, "fd/0").startswith("pipe:")


def waits_for_a_lock(pid: int) -> bool:
    return b"futex" in read(pid, "wchan")


def script_of(pid: int) -> str:
    """The text that a shell runs. Of any other process, nothing."""
    if not _SHELL.fullmatch(os.path.basename(_link(pid, "exe"))):
        return ""
    words = read(pid, "cmdline").decode(errors="replace").split("\0")
    for before, word in itertools.pairwise(words[1:]):
        if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", before):
            return word
        if not before.startswith("-") and before != "pipefail":
            break  # the script's name, and then arguments of its own
    for number in _SCRIPT_DESCRIPTORS:  # that name may be relative to a directory that it has left
        if os.path.isfile(path := f"/proc/{pid}/fd/{number}"):
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                return file.read(_MAX_SCRIPT_CHARACTERS)
    return ""


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _has_bit(mask: bytes, number: int) -> bool:
    return bool(int(mask or b"0", 16) >> (number - 1) & 1)


def _link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def visible_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


class Tree:
    def __init__(self) -> None:
        self._children: dict[int, asyncio.Future[int]] = {}
        self._spawned: dict[int, subprocess.Popen[bytes]] = {}
        self._spared_sessions: set[int] = set()
        self._spared_sessions = {os.getsid(0)} | {found.session for found in self._scan()}
        _adopt_orphans()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
        self._reap()

    def spawn(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        directory: pathlib.Path | str,
        stdout: int,
        stderr: int,
        descriptors: Sequence[int],
    ) -> Child:
        child = subprocess.Popen(
            argv,
            env=variables,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self._spawned[child.pid] = child
        return self._watch(child.pid)

    def spare(self, session: int) -> None:
        """Let a child's session outlive attempts."""
        self._spared_sessions.add(session)

    def claim(self, session: int) -> None:
        """From now on, it ends with the attempt."""
        self._spared_sessions.discard(session)

    def descendants(self) -> list[int]:
        return [found.pid for found in self._scan()]

    async def kill_all(self) -> None:
        deadline = time.monotonic() + KILL_TIMEOUT_S
        delay = 0.001
        while left := self._scan():
            if time.monotonic() > deadline:
                names = ", ".join(f"{p.name} (pid {p.pid}, state {p.state})" for p in left[:5])
                raise UnkillableError(
                    f"processes of the last attempt were alive {KILL_TIMEOUT_S:.0f} s after "
                    f"SIGKILL, so a device or a mount of this node may be stuck: {names}"
                )
            for process in left:
                send(process.pid, signal.SIGKILL)
            await asyncio.sleep(delay)
            delay = min(1.5 * delay, 0.1)

    def _watch(self, pid: int) -> Child:
        self._spared_sessions.discard(pid)  # that session has ended, and its id is reused
        self._children[pid] = asyncio.get_running_loop().create_future()
        return Child(pid, self._children[pid])

    def _scan(self) -> list[Status]:
        """Workers and all that came from them, parents first. Zombies count until reaped."""
        children = collections.defaultdict(list)
        for process in filter(None, map(status, visible_pids())):
            children[process.parent].append(process)
        found = [p for p in children.pop(os.getpid(), []) if p.session not in self._spared_sessions]
        for process in found:
            found += children.pop(process.pid, [])
        return found

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                if pid in self._spawned:
                    # Set, or `Popen` would wait for this pid itself, whoever has it by then.
                    self._spawned.pop(pid).returncode = code
                if pid in self._children:
                    self._children.pop(pid).set_result(code)


def _adopt_orphans() -> None:
    if os.getpid() == 1:
        return
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes  # some minimal builds lack it

        arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
        if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments) == 0:
            return
    log.say("cannot adopt orphans here, so a worker's daemons may outlive their attempt")
