"""A standby's life: it imports, it waits, and it becomes a worker.

The agent sends a lesson, later ones if the record grows, and at last an offer. The standby says
that it is `ready` or only a `trial`, ends a trial with its `findings`, and answers the offer with a
`misfit`, which is empty if it takes it.
"""

import atexit
import contextlib
import fcntl
import functools
import gc
import os
import pathlib
import select
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any, NoReturn

from trainshed.integrations import patches
from trainshed.ipc import channel
from trainshed.runtime import attempt_config, background, ranks, temporary
from trainshed.standby import handover, importer, setting, veil
from trainshed.standby.handover import Message

_OUT_OF_THE_WAY = 256  # the descriptors below are left for those that a script passes on


def serve(descriptor: int, boot: str) -> list[str]:
    """Return only as a worker, with the runner's command."""
    agent = socket.socket(fileno=_moved(descriptor))
    is_standby = [True]
    background.start_with_signals_blocked(lambda: _end_with(agent, is_standby))
    patches.install()
    base, traits = setting.current(), handover.traits()
    outputs = {number: _capture(number) for number in (1, 2)}
    postponed: list[Callable[[], object]] = []
    lesson = handover.receive(agent)[0] or os._exit(1)
    inbox = _Inbox(agent)
    ahead = importer.Importer(
        lesson, outputs, lambda: handover.send(agent, {"trial": True}), inbox.offered
    )
    with _written("oom_score_adj", b"1000"), ahead.reads.watching(), _apart(postponed):
        offer, descriptors = _await_offer(agent, inbox, ahead)
    misfit = _misfit(ahead, offer, traits)
    is_standby.clear()
    with agent:
        handover.send(agent, {"misfit": misfit})
        agent.shutdown(socket.SHUT_RDWR)
    if misfit:
        os._exit(1)

    named = _take_descriptors(offer["descriptors"], descriptors, outputs)
    wanted = setting.changed(base, offer["changes"] | named)
    setting.apply(setting.changes(setting.current(), wanted))
    os.chdir(offer["directory"])  # an earlier attempt may have made it anew
    for entry in [entry for entry in sys.path_importer_cache if "-packages" not in entry]:
        del sys.path_importer_cache[entry]
    attempt_config.current.cache_clear()
    ranks.current.cache_clear()

    def start_over() -> NoReturn:
        for name in named:
            os.set_inheritable(int(named[name].partition(":")[0]), True)
        os.chdir(offer["directory"])
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        argv = [*offer["interpreter"], boot, *offer["command"]]
        os.execve(argv[0], argv, offer["variables"] | named)

    veil.current = veil.Veil(ahead.imported, postponed, start_over)
    return list(offer["command"])


class _Inbox:
    def __init__(self, agent: socket.socket) -> None:
        self.messages: list[tuple[Message, list[int]]] = []
        self._agent = agent

    def fill(self, *, wait: bool = False) -> None:
        while select.select([self._agent], [], [], None if wait and not self.messages else 0)[0]:
            message, descriptors = handover.receive(self._agent)
            self.messages.append((message or os._exit(1), list(map(_moved, descriptors))))

    def offered(self) -> setting.Changes | None:
        self.fill()
        return next((one["changes"] for one, _ in self.messages if "changes" in one), None)


def _await_offer(
    agent: socket.socket, inbox: _Inbox, ahead: importer.Importer
) -> tuple[Message, list[int]]:
    """An offer need not wait for the last step: the program imports the rest."""
    while True:
        inbox.fill()
        if not (ahead.is_done or inbox.messages):
            ahead.take_step()
            continue
        if ahead.is_done and ahead.is_trial:
            handover.send(agent, {"findings": ahead.findings()})
            os._exit(1)
        gc.freeze()  # or the program's first collections would go through all the libraries
        with _written("comm", b"trainshed-idle"):
            if ahead.is_done:
                handover.send(agent, {"ready": ahead.lesson["number"]})
            inbox.fill(wait=True)
        message, descriptors = inbox.messages.pop(0)
        if "changes" in message:
            return message, descriptors
        ahead.learn(message)


def _misfit(ahead: importer.Importer, offer: Message, traits: Message) -> str:
    if ahead.is_trial:
        return "the standby was not ready"
    changed = offer["changes"].keys() - (ahead.place or {}).keys()
    if offer["command"] != ahead.lesson["command"]:
        changed.add(setting.ARGUMENTS)
    for step in ahead.imported:
        for name in sorted(step.read & changed):
            return f"{setting.describe(name)} has changed, which {step.name} reads on import"
    taken = handover.open_descriptors().keys() - {0, 1, 2}
    for number in taken.intersection(offer["descriptors"]):
        return f"the script passes on the descriptor {number}, which a library uses"
    if theirs := offer.get("traits"):
        if theirs["fixed"] != traits["fixed"]:
            return "the script gives Python another user, namespace, priority or placement"
        try:
            handover.take_on(theirs, traits)
        except (OSError, ValueError):
            return "the script raises a limit that a standby cannot"
    return ahead.misfit() or ""


def _take_descriptors(
    labels: list[int | str], descriptors: list[int], outputs: dict[int, IO[bytes]]
) -> dict[str, str]:
    """Return the variables that name sockets."""
    named, copies = {}, {}
    for target, file in outputs.items():
        own = os.fstat(file.fileno())
        file.close()
        for number in handover.open_descriptors().keys() - {1, 2}:  # a library's copies of them
            if os.path.samestat(os.fstat(number), own):
                copies[number] = target
    for label, descriptor in zip(labels, descriptors, strict=True):
        if isinstance(label, str):
            named[label] = channel.address(descriptor)
        else:
            os.dup2(descriptor, label)
            os.close(descriptor)
    for number, target in copies.items():
        os.dup2(target, number, os.get_inheritable(number))
    return named


@contextlib.contextmanager
def _apart(postponed: list[Callable[[], object]]) -> Iterator[None]:
    """From any attempt: what is meant for one waits, and each look at its config is seen."""
    is_apart = True

    def postponing(function: Callable[..., object]) -> Callable[..., object]:
        def postpone(first: object, /, *args: object, **kwargs: object) -> object:
            if not is_apart:  # a library has kept this function
                return function(first, *args, **kwargs)
            postponed.append(functools.partial(function, first, *args, **kwargs))
            return first

        return postpone

    replaced: list[tuple[object, str, Any]] = [
        (atexit, "register", postponing(atexit.register)),
        (temporary, "note", postponing(temporary.note)),
        (channel, "send", postponing(channel.send)),
        (attempt_config, "current", attempt_config.current.__wrapped__),
        (ranks, "current", ranks.current.__wrapped__),
    ]
    originals = [getattr(module, name) for module, name, _ in replaced]
    for module, name, function in replaced:
        setattr(module, name, function)
    yield
    is_apart = False
    for (module, name, _), original in zip(replaced, originals, strict=True):
        setattr(module, name, original)


@contextlib.contextmanager
def _written(name: str, value: bytes) -> Iterator[None]:
    file, before = pathlib.Path("/proc/self", name), b""
    with contextlib.suppress(OSError):
        before = file.read_bytes().rstrip(b"\n")
        file.write_bytes(value)
    yield
    with contextlib.suppress(OSError):
        file.write_bytes(before)


def _capture(number: int) -> IO[bytes]:
    with handover.memory_file() as file:
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        os.dup2(file.fileno(), number)
    return open(_moved(os.dup(number)), "r+b", buffering=0)


def _moved(descriptor: int) -> int:
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _OUT_OF_THE_WAY)
    os.close(descriptor)
    return moved


def _end_with(agent: socket.socket, is_standby: list[bool]) -> None:
    """Even in the middle of an import."""
    with contextlib.suppress(ValueError):  # it is a worker already
        poll = select.poll()
        poll.register(agent, select.POLLHUP)
        poll.poll()
    if is_standby:
        os._exit(1)
