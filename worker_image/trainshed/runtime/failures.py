"""Turns the ways in which a worker can end into a `Failure`."""

import dataclasses
import os
import re
import signal
import traceback
from types import TracebackType

from trainshed import errors
from trainshed.protocol import redaction
from trainshed.protocol.messages import STORAGE_UNREACHABLE, Failure
from trainshed.runtime import mount, ray_errors, symptoms

MAX_SUMMARY_CHARACTERS = 400
MAX_DETAIL_CHARACTERS = 4000
UNSEEN_END = "was killed by a signal, or ended in native code"

_LINES_BEFORE_A_KILL = 3
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# The last line of a traceback, or C++'s account of an uncaught exception.
_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: )?(?:[\w.]*(?:Error|Exception)\b| +what\(\):).*", re.M)
# What a library says as it aborts: an uncaught exception of C++, or a fatal line of torch's log.
_LAST_WORDS = re.compile(r"^(?:\[rank\d+\]:)? *(?:what\(\):|\[F\d+ [^\]\n]*\]) +(.+)", re.M)
_LAUNCHER_ERROR = re.compile(r"\b(ChildFailedError|CalledProcessError|SignalException)\b")


def from_exception(error: BaseException, rank: int, now: float) -> Failure | None:
    """`None` for a `sys.exit` that means success."""
    collateral = any(map(_is_symptom, chain(error)))
    if collateral and (masked := _masked_by(error, rank, now)):
        return masked
    if isinstance(error, SystemExit):
        if error.code is None or (isinstance(error.code, int) and error.code % 256 == 0):
            return None
        ending = f"{error.code % 256}" if isinstance(error.code, int) else f"1: {error.code}"
        reason, summary, detail = "ExitCode", f"exited with code {ending}", ""
    elif isinstance(error, errors.PermanentError):
        reason, summary = error.reason, error.summary
        detail = _traceback(error.__cause__) if error.__cause__ else ""
    else:
        reason, summary, detail = "Exception", f"raised {headline(error)}", _traceback(error)
    if not (collateral or isinstance(error, errors.PermanentError)) and mount.is_away():
        reason, summary = STORAGE_UNREACHABLE, f"{summary}, while storage was away"
    return Failure(
        rank=rank,
        reason=reason,
        summary=_one_line(summary),
        detail=as_detail(detail),
        time=now,
        collateral=collateral,
        timed_out=collateral and any(symptoms.TIMED_OUT.search(_text(e)) for e in chain(error)),
        permanent=isinstance(error, errors.PermanentError),
        later_attempt=later_attempt(error),
    )


def from_exit(code: int, rank: int, now: float) -> Failure:
    """`code` is not zero, and is negative for a signal."""
    if code > 0:
        return Failure(rank=rank, reason="ExitCode", summary=f"exited with code {code}", time=now)
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = f"signal {-code}"
    return Failure(rank=rank, reason="Signal", summary=f"was killed by {name}", time=now)


def with_output(failure: Failure, stderr: str) -> Failure:
    """Explain a failure that came without a traceback by the end of the worker's stderr."""
    if failure.detail or failure.permanent:
        return failure
    if failure.summary.endswith("SIGKILL"):  # it came from outside, so the output tells only when
        stderr = "\n".join(stderr.rstrip().splitlines()[-_LINES_BEFORE_A_KILL:])
    said = [line for line in _ERROR_LINE.findall(stderr) if not _LAUNCHER_ERROR.search(line)]
    # A library that has lost its peer exits or aborts. Any other signal has another cause.
    may_have_aborted = failure.summary.endswith(("SIGABRT", UNSEEN_END))
    summary = failure.summary
    # They are in the summary because the stacks that follow push them out of the detail.
    if (may_have_aborted or failure.reason == "ExitCode") and (last := _LAST_WORDS.findall(stderr)):
        # A launcher's output is that of several ranks.
        said = last[-1:] if may_have_aborted else said + last[-1:]
        summary = _one_line(f"{summary}: {last[-1]}") if may_have_aborted else summary
    explained = may_have_aborted or failure.reason == "ExitCode"
    collateral = explained and bool(said) and all(map(symptoms.is_symptom, said))
    return dataclasses.replace(
        failure,
        summary=summary,
        detail=as_detail(stderr),
        collateral=failure.collateral or collateral,
        timed_out=failure.timed_out or (collateral and any(map(symptoms.TIMED_OUT.search, said))),
    )


def headline(error: BaseException) -> str:
    try:
        message = str(error).strip()
    except Exception:
        message = "<its message cannot be printed>"
    if raised_remotely := ray_errors.headline(error, message):
        return raised_remotely
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def user_frames(frames: TracebackType | None) -> TracebackType | None:
    """Drop the frames that led to the user's code: ours, and those of the import system."""
    while frames and frames.tb_frame.f_code.co_filename.startswith((_PACKAGE, "<frozen ")):
        frames = frames.tb_next
    return frames


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, user_frames(error.__traceback__)))


def chain(error: BaseException | None) -> list[BaseException]:
    """It, and those that led to it."""
    found: list[BaseException] = []
    while error is not None and not any(error is seen for seen in found):
        found.append(error)
        error = error.__cause__ or error.__context__
    return found


def later_attempt(error: BaseException) -> int:
    """The one that a `checkpoints.SupersededError` among the causes names, or 0."""
    named = (vars(cause).get("later_attempt") for cause in chain(error))
    return next((attempt for attempt in named if type(attempt) is int), 0)


def _masked_by(error: BaseException, rank: int, now: float) -> Failure | None:
    """A clean-up that calls a collective fails too, and its error takes the place of the cause."""
    if error.__context__ is None:
        return None
    from trainshed.runtime import fates  # noqa: PLC0415 (the agent has no use for it)

    earlier = fates.interrupted_by(error)
    failure = earlier and from_exception(earlier, rank, now)
    return failure if failure and not failure.collateral else None


def _is_symptom(error: BaseException) -> bool:
    if isinstance(error, errors.PeerLostError) or ray_errors.says_peer_has_gone(error):
        return True
    return isinstance(error, RuntimeError) and symptoms.is_symptom(_text(error))


def _text(error: BaseException) -> str:
    return headline(error)[:MAX_DETAIL_CHARACTERS]


def _one_line(text: str) -> str:
    # Before any cut: a password that has lost the `@` after it no longer looks like one.
    text = redaction.without_credentials(text[: 10 * MAX_SUMMARY_CHARACTERS])
    line = " ".join(redaction.printable(text).split())
    if len(line) > MAX_SUMMARY_CHARACTERS:
        return line[: MAX_SUMMARY_CHARACTERS - 3] + "..."
    return line


def as_detail(text: str) -> str:
    # Long lines are cut first, so that a huge message does not push out the frames above it.
    limit = MAX_DETAIL_CHARACTERS // 4
    whole = redaction.without_credentials(text).splitlines()
    lines = [line if len(line) <= limit else line[:limit] + "..." for line in whole]
    return redaction.printable("\n".join(lines).rstrip()[-MAX_DETAIL_CHARACTERS:])
