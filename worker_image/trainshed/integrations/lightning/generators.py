"""The generators that decide what a loader gives: the global ones, and those that it holds."""

import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

from trainshed.resuming import random_state

_PARTS = ("sampler", "batch_sampler", "_sampler", "dataset")


class Generators:
    def __init__(self, owner: object) -> None:
        self._own = list({id(one): one for one in _held(owner, depth=5)}.values())

    def capture(self) -> list[Any]:
        return [random_state.capture(), *map(_get, self._own)]

    def restore(self, state: list[Any]) -> None:
        random_state.restore(state[0])
        if len(state) == 1 + len(self._own):  # another world size may bring another sampler
            for generator, its_state in zip(self._own, state[1:], strict=True):
                _set(generator, its_state)


def _held(owner: object, depth: int) -> Iterator[Any]:
    numpy = sys.modules.get("numpy.random")
    kinds = (torch.Generator, *((numpy.Generator, numpy.RandomState) if numpy else ()))
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, kinds) or type(value) is random.Random:
            yield value
        elif name in _PARTS and depth:
            yield from _held(value, depth - 1)


def _get(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_new = hasattr(generator, "bit_generator")
    return random_state.plain(
        generator.bit_generator.state if is_new else generator.get_state(False)
    )


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)
