"""What a Ray program's user is told: notes for the log, and errors that end the job."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from trainshed import context, errors
from trainshed.ipc import steps
from trainshed.resuming import hooks

OLDEST_RAY = (2, 51)
NEWEST_RAY = (2, 61)


def note(text: str) -> None:
    if context.get_context().get_world_rank() == 0:
        print(f"trainshed: {text}", file=sys.stderr, flush=True)


def unsupported(what: str, advice: str) -> errors.PermanentError:
    return errors.PermanentError(
        "RayUnsupported", f"uses {what}, which trainshed does not support: {advice}"
    )


def refusing(what: str, advice: str) -> Callable[..., NoReturn]:
    """A function to put in the place of one of Ray's."""

    def refuse(*_args: object, **_kwargs: object) -> NoReturn:
        raise unsupported(what, advice)

    return refuse


def ray_version() -> str:
    import ray

    return str(ray.__version__)


def is_too_old() -> bool:
    return _release() < OLDEST_RAY


@functools.cache
def note_if_untested() -> None:
    if _release() not in (OLDEST_RAY, NEWEST_RAY):
        tested = f"{dotted(OLDEST_RAY)} and {dotted(NEWEST_RAY)}"
        text = f"Ray {ray_version()} is untested (trainshed is tested with {tested})"
        note(text)
        steps.warn(text)


def setting(owner: object, name: str) -> Any:
    """A field of one of Ray's configs. Older releases lack some, but a newer one must not."""
    if _release() >= NEWEST_RAY:
        hooks.fit("Ray", owner, name, otherwise="trainshed does not see that setting")
    return getattr(owner, name, None)


def dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _release() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", ray_version())[:2])
