"""Follows the optimizers' steps, to know where gradients are being accumulated."""

import functools
import sys
import weakref
from typing import Any

import torch

from trainshed.integrations.loop import named


class Updates:
    def __init__(self) -> None:
        self.count = 0
        # A gradient that each has used, by its groups, which a wrapper of it shares.
        self._used: dict[int, tuple[weakref.ref[Any], int]] = {}

    def follow(self) -> Any:
        """For a `with` block."""
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        return register(torch._disable_dynamo(functools.partial(self._note)))

    def is_accumulating(self, optimizer: Any) -> bool:
        """Whether it has gradients that came after its latest step."""
        now: Any = _first_gradient(optimizer)
        if now is None:
            return False
        used, version = self._used.get(id(optimizer.param_groups), (None, 0))
        if not used or id(used()) != id(now):
            return True
        return now._version != version and bool(now.any())

    def _note(self, optimizer: Any, *_: object) -> None:
        self.count += 1
        if (gradient := _first_gradient(optimizer)) is not None:
            self._used[id(optimizer.param_groups)] = weakref.ref(gradient), gradient._version


def _first_gradient(optimizer: Any) -> Any:
    gradients = (one.grad for one in named.parameters_of(optimizer))
    return next((one for one in gradients if one is not None and not named.is_shard(one)), None)
