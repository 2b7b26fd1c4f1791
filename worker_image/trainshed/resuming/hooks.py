"""Whether a patch of another library applies. The status names every one that should and cannot."""

import inspect
import re

from trainshed.ipc import steps
from trainshed.runtime import attempt_config

_ABSENT = object()


def adapters_are_on() -> bool:
    config = attempt_config.current()
    return bool(config and config.job.adapters)


def check_version(library: str, version: str, oldest: str, newest: str) -> None:
    """`oldest` and `newest` are minor releases, such as "2.6", and cover all their patches."""
    if not _minor(oldest) <= _minor(version) <= _minor(newest):
        tested = oldest if oldest == newest else f"{oldest} to {newest}"
        steps.warn(f"{library} {version} is untested (trainshed is tested with {tested})")


def fit(library: str, owner: object, *needs: str, otherwise: str) -> bool:
    """Whether `owner` has all that a patch needs. `otherwise` tells the user what is lost if not.

    A need is an attribute, such as "Trainer.fit", or one with some of its parameters, such as
    "Trainer.fit(model, ckpt_path)".
    """
    if missing := [need for need in needs if not _has(owner, need)]:
        name = getattr(owner, "__name__", type(owner).__name__)
        steps.warn(f"{name} of {library} has no {' and no '.join(missing)}, so {otherwise}")
    return not missing


def _has(owner: object, need: str) -> bool:
    path, *parameters = re.findall(r"[\w.]+", need)
    for name in path.split("."):
        if (owner := getattr(owner, name, _ABSENT)) is _ABSENT:
            return False
    if not parameters:
        return True
    return callable(owner) and set(parameters) <= inspect.signature(owner).parameters.keys()


def _minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
