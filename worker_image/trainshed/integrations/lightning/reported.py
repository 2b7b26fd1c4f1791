"""The checkpoints that Ray's callback hands to `report()`, which keeps them by its own rules."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from trainshed.integrations.lightning import files
from trainshed.resuming.world import World


def is_reporter(callback: object) -> bool:
    return any(kind.__name__ == "RayTrainReportCallback" for kind in type(callback).__mro__)


@contextlib.contextmanager
def if_later(trainer: Any, world: World, call: str, chosen: Any) -> Iterator[Any]:
    """The latest reported one, if the call named `call` saved it after `chosen`. Else `chosen`."""
    reporter = next(filter(is_reporter, trainer.callbacks), None)
    if not (reporter and (latest := sys.modules["ray.train"].get_checkpoint())):
        yield chosen
        return
    with latest.as_directory() as directory:
        path = os.path.join(directory, reporter.CHECKPOINT_NAME)
        step, other = files.step_if_whole(path), files.step_if_whole(chosen) if chosen else -1
        is_later = step is not None and other is not None and step > other
        yield path if world.all(is_later and call.encode() in files.read_pickle(path)) else chosen
