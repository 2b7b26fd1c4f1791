"""Gives a resumed DDP the buckets that it had.

After its first step DDP lays the gradients out in the order in which they came. With three ranks or
more, a gradient's place decides in what order it is summed, and so the last bits of the sum.
"""

import functools
from typing import Any

import torch

from trainshed.resuming import hooks


class BucketOrder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._parameters: list[Any] = []
        self._seen: dict[int, None] = {}
        if _reorders(model):
            self._parameters = model._build_parameters_for_reducer()[0]
        self._handles = [
            parameter.register_post_accumulate_grad_hook(functools.partial(self._note, index))
            for index, parameter in enumerate(self._parameters)
        ]

    def close(self) -> None:
        """After the first step."""
        while self._handles:
            self._handles.pop().remove()

    def capture(self) -> list[int]:
        return list(self._seen)

    def restore(self, order: list[int]) -> None:
        """On every rank, before the first step. It reduces gradients of zero in that order."""
        if not order or len(order) != len(self._parameters):
            return
        self._model.reducer.prepare_for_backward([])
        for index in order:
            self._parameters[index].backward(torch.zeros_like(self._parameters[index]))
        self._model.zero_grad()
        self._model.reducer._rebuild_buckets()
        self.close()

    def _note(self, index: int, _parameter: object) -> None:
        self._seen.pop(index, None)
        self._seen[index] = None


def _reorders(model: Any) -> bool:
    return (
        isinstance(model, torch.nn.parallel.DistributedDataParallel)
        and model.process_group.size() > 2
        and hooks.fit(
            "torch",
            model,
            "_build_parameters_for_reducer",
            "_comm_hooks",
            "reducer._rebuild_buckets",
            "reducer.prepare_for_backward",
            otherwise="the weights may differ in their last bits after a restart",
        )
        and not (model.find_unused_parameters or model.static_graph or model._comm_hooks)
        # Such a hook may step an optimizer.
        and not any(getattr(p, "_post_accumulate_grad_hooks", None) for p in model.parameters())
    )
