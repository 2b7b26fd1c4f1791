"""The places in torch at which a rescue takes hold of any training loop."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from trainshed import errors

_COLLECTIVES = (
    *("all_reduce", "all_gather", "all_gather_into_tensor", "all_gather_object"),
    *("broadcast", "broadcast_object_list", "gather", "gather_object", "reduce"),
)


@contextlib.contextmanager
def installed(
    before_backward: Callable[[], None], before_update: Callable[[], None]
) -> Iterator[None]:
    """`before_update` is called once the gradients are there, before any weight changes."""
    backward, depth = torch.autograd.backward, 0
    hooks = map(functools.partial, (before_backward, before_update))  # a method takes no attribute
    before_backward, before_update = map(torch._disable_dynamo, hooks)

    @functools.wraps(backward)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        if not depth:  # activation checkpointing calls it again, with other random state
            before_backward()
        depth += 1
        try:
            return backward(*args, **kwargs)
        finally:
            depth -= 1

    def before_step(optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # An optimizer runs its closure first, and Lightning's holds the whole forward and backward.
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            before_update()
            return None

        @functools.wraps(closure)
        def run_closure(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            before_update()
            return loss

        if len(args) > 1:
            return (optimizer, run_closure, *args[2:]), kwargs
        return args, kwargs | {"closure": run_closure}

    optimizers: Any = sys.modules["torch.optim.optimizer"]
    with optimizers.register_optimizer_step_pre_hook(before_step):
        torch.autograd.backward = hooked
        try:
            yield
        finally:
            torch.autograd.backward = backward


@contextlib.contextmanager
def as_lone_rank_zero() -> Iterator[None]:
    """A save's barriers pass. Any other collective fails it at once, where NCCL would wait."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise errors.CollectiveError("the program's save needs the other ranks")

    names = vars(torch.distributed)
    before = {name: names[name] for name in ("barrier", "get_rank", *_COLLECTIVES) if name in names}
    names.update(dict.fromkeys(before, refuse), barrier=lambda *_, **__: None)
    names.update(get_rank=lambda *_, **__: 0)
    try:
        yield
    finally:
        names.update(before)
