"""The barrier of a `report()` that comes at every step, kept between the workers themselves.

The way through the hub wakes two agents twice. Here each rank sends rank 0 one byte, and gets one
back: pass, or ask the hub. Rank 0 alone decides, so all ranks take the same way. Whatever is not
plain goes to the hub, which knows what to say: a drain, files on another rank, an error, or a rank
that is late or gone. A checkpoint of rank 0's alone takes a second round, which lets the others go.
"""

import contextlib
import hmac
import os
import select
import socket
import threading
import time

from trainshed import context, errors
from trainshed.worker import background, briefing, channel
from trainshed.worker.packets import Pattern

OPEN_AFTER = 10  # reports that could have taken it
MOST_RANKS = 64  # each takes one of rank 0's descriptors
PATIENCE_S = 1.0

# Whom a report's checkpoint concerns. Each rank says what it knows, and all learn the greatest.
NO_RANK, RANK_0, ALL_RANKS = b"", b"0", b"1"

_OPERATION = "report"
# The second round has a word of its own, so that ranks that are in different rounds ask the hub.
_PASS, _WAIT_FOR_RANK_0, _RELEASE, _ASK_HUB = b"p", b"w", b"r", b"h"
_RESULTS = {_PASS: [NO_RANK], _WAIT_FOR_RANK_0: [RANK_0, b""], _RELEASE: [b""]}  # as the hub's
_TOKEN_BYTES = 16
_CONNECT_S = 2.0


class _Leader:
    def __init__(self, connections: list[socket.socket]) -> None:
        self.connections = connections
        self._heard = dict.fromkeys(connections, 0)  # the number of each one's latest round
        self._begun = self._answered = 0
        self._by_descriptor = {each.fileno(): each for each in connections}
        self._poll = select.poll()
        for each in connections:
            self._poll.register(each, select.POLLIN)
        briefing_file = os.environ.get(briefing.FILE_VARIABLE)  # the program may have removed it
        self._calm_file = briefing.calm_file(briefing_file) if briefing_file else ""
        self._deciding = threading.Lock()
        background.start(self._answer_when_late)

    def agree(self, wish: bytes) -> bytes:
        with self._deciding:
            self._begun += 1
            if self._answered == self._begun:
                self._all_say(_PASS, 0)  # only so that their bytes do not pile up
                return _ASK_HUB
            word = _ASK_HUB
            try:
                agreed = self._all_say(_RELEASE if wish == _RELEASE else _PASS, PATIENCE_S)
                # A drain ends on the first checkpoint begun after it, so look once all are here.
                if agreed and (wish != _WAIT_FOR_RANK_0 or os.path.exists(self._calm_file)):
                    word = wish
            finally:
                self._answer(word)
            return word

    def _all_say(self, word: bytes, patience_s: float) -> bool:
        deadline = time.monotonic() + patience_s
        missing, agreed = len(self.connections), True
        while missing and agreed:
            ready = self._poll.poll(max(0, 1000 * (deadline - time.monotonic())))
            agreed = bool(ready)
            for connection in (self._by_descriptor[descriptor] for descriptor, _ in ready):
                said = _receive(connection, 4096)  # it may begin with those of earlier rounds
                self._heard[connection] += len(said)
                if not said or self._heard[connection] == self._begun:
                    missing -= 1
                    agreed &= said.endswith(word)
        return agreed

    def _answer(self, word: bytes) -> None:
        self._answered += 1
        for connection in self.connections:
            _send(connection, word)

    def _answer_when_late(self) -> None:
        """The others may be waiting for us, which the hub must see to say so."""
        while True:
            before = self._begun
            time.sleep(PATIENCE_S)
            with self._deciding:
                if before == self._begun == self._answered:
                    self._answer(_ASK_HUB)


class _Member:
    def __init__(self, connection: socket.socket) -> None:
        self.connections = [connection]
        self.is_broken = False

    def agree(self, wish: bytes) -> bytes:
        [connection] = self.connections
        _send(connection, wish)
        answer = _receive(connection, 1)
        self.is_broken = not answer
        return answer


_end: _Leader | _Member | None = None
_eligible_reports = 0


def meet(concerned: bytes) -> list[bytes]:
    """As a collective of `Pattern.MAX`, whose notice may be left out if it gives `NO_RANK`."""
    global _end, _eligible_reports
    wish = {NO_RANK: _PASS, RANK_0: _WAIT_FOR_RANK_0}.get(concerned, _ASK_HUB)
    with channel.calling:
        parts = _collective(Pattern.MAX, concerned, wish)
        if parts[0] != ALL_RANKS:
            _eligible_reports += 1
            if _eligible_reports == OPEN_AFTER:
                _end = _open()
    return parts


def release(problem: bytes) -> bytes:
    """Ends a report whose `meet` gave `RANK_0`. All get rank 0's `problem`, which may be empty."""
    with channel.calling:
        return _collective(Pattern.BROADCAST, problem, _ASK_HUB if problem else _RELEASE)[0]


def _collective(pattern: Pattern, payload: bytes, wish: bytes) -> list[bytes]:
    def take_shortcut() -> list[bytes] | None:
        return _RESULTS.get(_end.agree(wish)) if _end else None

    try:
        parts = channel.collective(_OPERATION, pattern, payload, take_shortcut)
    except errors.CollectiveError:
        if isinstance(_end, _Member):  # rank 0 may answer no more, and the program may try again
            _close()
        raise
    if isinstance(_end, _Member) and _end.is_broken:
        # The hub knew no reason. If the lost answer was to pass, this rank is now a call behind.
        raise errors.PeerLostError("report() cannot complete: lost the connection to rank 0")
    return parts


def _open() -> _Leader | _Member | None:
    """None on all ranks, if any cannot connect."""
    brief = briefing.current()
    if not brief or brief.assignment.replica or not 1 < brief.assignment.world_size <= MOST_RANKS:
        return None
    host, others = brief.assignment.leader_host, brief.assignment.world_size - 1
    leads = context.get_context().get_world_rank() == 0
    with contextlib.ExitStack() as opened:
        connections = _invite(host, others, opened) if leads else _follow(host, opened)
        if not _from_leader(b"1" if len(connections) == others else b""):
            return None
        for connection in connections:
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Or a firewall may forget it during a long evaluation.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
            # By default the next probe would come too late, and one lost packet end the job.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 120_000)
        opened.pop_all()
    return _Leader(connections) if leads else _Member(*connections)


def _invite(host: str, others: int, opened: contextlib.ExitStack) -> list[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, 0), family=family, backlog=MOST_RANKS)
    except OSError:
        _from_leader(b"")
        return []
    token, connections = os.urandom(_TOKEN_BYTES), list[socket.socket]()
    with listener:
        _from_leader(token + b"%d" % listener.getsockname()[1])
        deadline = time.monotonic() + _CONNECT_S
        with contextlib.suppress(OSError):
            while len(connections) < others and (left_s := deadline - time.monotonic()) > 0:
                listener.settimeout(left_s)
                connection = opened.enter_context(listener.accept()[0])
                connection.settimeout(left_s)
                if hmac.compare_digest(_receive(connection, _TOKEN_BYTES), token):
                    connections.append(connection)
                else:
                    connection.close()
    return connections


def _follow(host: str, opened: contextlib.ExitStack) -> list[socket.socket]:
    if invitation := _from_leader(b""):
        token, port = invitation[:_TOKEN_BYTES], int(invitation[_TOKEN_BYTES:])
        with contextlib.suppress(OSError):
            connection = opened.enter_context(socket.create_connection((host, port), _CONNECT_S))
            _send(connection, token)
            return [connection]
    return []


def _from_leader(payload: bytes) -> bytes:
    return channel.collective(_OPERATION, Pattern.BROADCAST, payload)[0]


def _send(connection: socket.socket, data: bytes) -> None:
    try:
        connection.sendall(data, socket.MSG_NOSIGNAL)
    except OSError as error:  # reading notices
        _pass_on_a_signal_handlers(error)


def _receive(connection: socket.socket, most: int) -> bytes:
    try:
        return connection.recv(most)
    except OSError as error:
        _pass_on_a_signal_handlers(error)
        return b""


def _pass_on_a_signal_handlers(error: OSError) -> None:
    """An alarm's handler typically raises TimeoutError, which is an OSError too."""
    if error.errno is None:
        raise error


def _close() -> None:
    global _end
    for connection in _end.connections if _end else ():
        connection.close()
    _end = None


os.register_at_fork(after_in_child=_close)
