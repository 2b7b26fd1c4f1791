"""The places in torch at which a rescue takes hold of any training loop."""

import contextlib
import functools
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from trainshed import errors

_COLLECTIVE = re.compile(r"(all_)?(gather|reduce)(_\w*)?|(all_to_all|broadcast|scatter)(_\w*)?")
_ANSWERS = {"barrier": None, "monitored_barrier": None, "get_rank": 0}


@contextlib.contextmanager
def installed(
    before_backward: Callable[[], None], before_update: Callable[[], None]
) -> Iterator[None]:
    """`before_update` is called once the gradients are there, before any weight changes."""
    backward, depth = torch.autograd.backward, 0
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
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
        if is_compiling() and not type(optimizer).__module__.startswith("torch."):
            return None  # its graph may have to be whole. The weights show that it has run.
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

    thread, names = threading.get_ident(), vars(torch.distributed)

    def stand_in(name: str, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return before[name](*args, **kwargs)
        if name not in _ANSWERS:
            raise errors.CollectiveError("the program's save needs the other ranks")
        return _ANSWERS[name]

    before = {
        name: one
        for name, one in names.items()
        if type(one) is types.FunctionType and (name in _ANSWERS or _COLLECTIVE.fullmatch(name))
    }
    names.update({name: functools.partial(stand_in, name) for name in before})
    try:
        yield
    finally:
        names.update(before)
