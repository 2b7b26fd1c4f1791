"""A worker's line for all that must not wait for a collective: news, and questions for rank 0.

Any thread may use it. The worker dials its agent, so it also works under a shell script.
"""

import contextlib
import functools
import itertools
import os
import pickle
import queue
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

from trainshed import context, errors
from trainshed.worker import background, briefing, channel, failures
from trainshed.worker.packets import Kind, Packet

_SOCKET_FILE = "post.sock"
_connecting = threading.RLock()

Answerer = Callable[[Any], object]


@contextlib.contextmanager
def address(briefing_file: str | os.PathLike[str], name: str = _SOCKET_FILE) -> Iterator[str]:
    """The socket lies beside the briefing. This name for it is short enough wherever that is."""
    directory = os.open(os.path.dirname(briefing_file), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory}/{name}"
    finally:
        os.close(directory)


class Post:
    def __init__(self, answer: Answerer) -> None:
        self._answer = answer
        self._rank = context.get_context().get_replica_rank()
        self._sending = threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[bytes | None]] = {}
        self._leader_gone = False
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        with address(os.environ[briefing.FILE_VARIABLE]) as path:
            connection.connect(path)
        self._channel = channel.Channel(connection)
        os.register_at_fork(after_in_child=self._channel.close)
        self.send(Packet(Kind.HELLO, {"rank": self._rank}))
        background.start(self._listen)

    def send(self, packet: Packet) -> None:
        # Without its agent, a worker is about to end anyway.
        with self._sending, contextlib.suppress(OSError):
            self._channel.send(packet)

    def ask(
        self, question: object, timeout_s: float | None = None, *, opening: bool = False
    ) -> Any:
        """Return what rank 0 answers, or raise what it raises.

        An `opening` question is not for a process of rank 0 that has finished, but for its next.
        """
        number = next(self._numbers)
        box = self._waiting[number] = queue.SimpleQueue()
        try:
            fields = {"to": 0, "from": self._rank, "number": number, "opening": opening}
            self.send(Packet(Kind.QUESTION, fields, [pickle.dumps(question)]))
            reply = None if self._leader_gone else box.get(timeout=timeout_s)
        except queue.Empty:
            raise TimeoutError("rank 0 has not answered") from None
        finally:
            del self._waiting[number]
        if reply is None:
            raise errors.PeerLostError("rank 0, which holds the run's checkpoints, has exited")
        value, error = pickle.loads(reply)
        if error:
            raise error
        return value

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while (packet := self._channel.receive()).kind is not Kind.LEADER_GONE:
                if packet.kind is Kind.QUESTION:
                    background.start(functools.partial(self._reply, packet))
                elif box := self._waiting.get(packet.fields["number"]):
                    box.put(packet.parts[0])
        self._leader_gone = True
        for box in list(self._waiting.values()):
            box.put(None)

    def _reply(self, question: Packet) -> None:
        try:
            reply = pickle.dumps((self._answer(pickle.loads(question.parts[0])), None))
        except BaseException as error:
            reply = pickle.dumps((None, portable(error)))
        fields = {"to": question.fields["from"], "number": question.fields["number"]}
        self.send(Packet(Kind.ANSWER, fields, [reply]))


def portable(error: BaseException) -> BaseException:
    """`error`, or a stand-in if it would not survive pickling."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(failures.headline(error))
    return error


def connect() -> Post | None:
    """This worker's line; `None` outside a job. Rank 0 answers questions from now on."""
    with _connecting:
        return _connect()


@functools.cache
def _connect() -> Post | None:
    return Post(_answer) if briefing.current() else None


def _answer(question: Any) -> object:
    from trainshed.training import worker_session  # only for programs that use the training API

    return worker_session.current().answer(question)
