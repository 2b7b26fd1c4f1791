"""What a Ray program's user is told: notes for the log, and errors that end the job."""

import functools
import re
import sys
from collections.abc import Callable
from typing import NoReturn

from trainshed import context, errors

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
        note(
            f"Ray {ray_version()} is untested: Ray Train's API is tested here with "
            f"{dotted(OLDEST_RAY)} and {dotted(NEWEST_RAY)}"
        )


def dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _release() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", ray_version())[:2])
