"""Books the steps that the pods tell of: the time that they add, and the time that they repeat."""

from typing import NamedTuple

from trainshed.protocol.steps import UNKNOWN_WEIGHTS, Steps
from trainshed_operator.api.ledger import Ledger, Loop
from trainshed_operator.controller.run.steps import Told

MAX_LOOPS = 16


class Booking(NamedTuple):
    ledger: Ledger
    gained_s: float = 0
    repeated_s: float = 0  # gained earlier, and now being done again


def book(ledger: Ledger, told: Told | None, first_group_attempt: int | None) -> Booking:
    """`first_group_attempt` is the one that started all replica groups, if there are any."""
    last = ledger.loops[-1] if ledger.loops else None
    if told is None:
        return Booking(ledger)
    steps, known, offset = told.steps, last, ledger.offset
    is_same_attempt = last is not None and last.attempt == told.attempt
    if is_same_attempt and steps.count < ledger.count:
        return Booking(ledger)  # the pod that knew more has gone
    gained_s, repeated_s = steps.seconds - ledger.seconds * is_same_attempt, 0.0
    since = ledger.stepped_at or told.last_at

    if last and is_same_attempt and last.key == steps.loop:
        start, saved = last.start, last.saved
        if steps.count == ledger.count:
            gained_s = 0
    elif last and not is_same_attempt and last.attempt >= (first_group_attempt or told.attempt):
        # Another replica group speaks from now on. Its earlier steps have been booked as others'.
        unheard_s = max((told.last_at - since).total_seconds(), 0)
        unheard = min(round(unheard_s / max(steps.period_s, 1e-6)), steps.count)
        gained_s, start, saved = unheard * steps.step_s, last.start, last.saved
        offset = last.step + unheard - (steps.step or 0) if steps.start is None else 0
    else:
        known = _find(ledger, told, is_first=not is_same_attempt)
        start = saved = _start(steps, known)
        offset = start - (steps.start or 0)
        if known and start <= known.step:
            repeated_s = (known.step - start) * known.step_seconds
        elif known:  # a pod that is killed takes its last steps along, untold
            unheard_s = max((told.first_at - since).total_seconds(), 0)
            gained_s += min((start - known.step) * known.step_seconds, unheard_s)

    step = offset + (steps.step or 0)
    loop = Loop(
        key=steps.loop,
        attempt=told.attempt,
        start=start,
        weights=steps.weights or None,
        step=step,
        saved=min(saved if told.saved is None else max(saved, offset + told.saved), step),
        step_seconds=steps.step_s or (known.step_seconds if known else 0),
    )
    has_stepped = steps.count > ledger.count * is_same_attempt
    if last and is_same_attempt and last.key == loop.key and not has_stepped:
        loop.step_seconds = last.step_seconds  # each pod has its own figure for the same steps
    others = [one for one in ledger.loops if one is not known and one.key != loop.key]
    update = {
        "loops": [*others, loop][-MAX_LOOPS:],
        "count": steps.count,
        "seconds": steps.seconds if gained_s or not is_same_attempt else ledger.seconds,
        "offset": offset,
        "stepped_at": told.last_at if has_stepped else ledger.stepped_at,
        "by_reports": steps.source == "report" or None,
        "hidden": ledger.hidden or steps.hidden or None,
    }
    return Booking(ledger.model_copy(update=update), gained_s, repeated_s)


def unsaved_seconds(ledger: Ledger) -> float:
    return sum((loop.step - loop.saved) * loop.step_seconds for loop in ledger.loops[-1:])


def _find(ledger: Ledger, told: Told, *, is_first: bool) -> Loop | None:
    """The same loop in an earlier attempt. One that a restart passes over has lost nothing."""
    steps = told.steps
    same = next((one for one in ledger.loops if one.key == steps.loop), None)
    if is_first and ledger.loops:
        interrupted = ledger.loops[-1]
        ours, theirs = steps.loop.split("-"), interrupted.key.split("-")
        # A program that resumes by itself skips the loops that it has finished, which shifts their
        # numbers. And a script may add an argument, such as --resume.
        resumes = steps.source != "adapter" and steps.start != 0 and ours[:2] == theirs[:2]
        if resumes or (same is None and ours[0] == theirs[0]):
            return interrupted
    return same if same and same.attempt < told.attempt else None


def _start(steps: Steps, known: Loop | None) -> int:
    """A loop that has loaded weights, and keeps no count, is taken to go on from its last save."""
    if steps.start is not None or known is None:
        return steps.start or 0
    return known.start if known.weights == steps.weights != UNKNOWN_WEIGHTS else known.saved
