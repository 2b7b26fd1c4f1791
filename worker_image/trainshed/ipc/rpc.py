"""Calls from any thread of any rank to rank 0, which must not wait for a collective."""

import functools
import pickle
import queue
import signal
from collections.abc import Callable
from typing import Any

from trainshed import errors
from trainshed.ipc import channel, control
from trainshed.ipc.packets import Kind, Packet
from trainshed.runtime import background, failures, ranks


def serve(answer: Callable[[Any], object]) -> None:
    """Call before `connect`. Each question is answered in a thread of its own."""
    channel.handlers[Kind.QUESTION] = lambda asked: background.start(lambda: _reply(answer, asked))


@functools.cache
def connect() -> bool:
    """Whether there is an agent. If so, rank 0 answers questions from now on."""
    control.start()
    channel.send(Kind.HELLO, {"rank": ranks.current().rank})
    return channel.current() is not None


def ask(question: object, timeout_s: float | None = None, *, opening: bool = False) -> Any:
    """Return what rank 0 answers, or raise what it raises.

    An `opening` question is not for a process of rank 0 that has finished, but for its next.
    """
    agent = channel.current()
    assert agent
    fields = {"to": 0, "from": ranks.current().rank, "opening": opening}
    try:
        answer = agent.request(Kind.QUESTION, fields, [pickle.dumps(question)], timeout_s)
    except queue.Empty:
        raise TimeoutError("rank 0 has not answered") from None
    if answer is None:
        raise errors.PeerLostError("rank 0, which holds the run's checkpoints, has exited")
    value, error = pickle.loads(answer.parts[0])
    if error:
        raise error
    return value


def portable(error: BaseException) -> BaseException:
    """`error`, or a stand-in if it would not survive pickling."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(failures.headline(error))
    return error


def _reply(answer: Callable[[Any], object], question: Packet) -> None:
    # This thread has the reader's mask, which the processes of a validation must not inherit.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        value = answer(pickle.loads(question.parts[0]))
        reply = pickle.dumps((value, None))
    except BaseException as error:
        reply = pickle.dumps((None, portable(error)))
    fields = {"to": question.fields["from"], "number": question.fields["number"]}
    if agent := channel.current():
        agent.send(Packet(Kind.ANSWER, fields, [reply]))
