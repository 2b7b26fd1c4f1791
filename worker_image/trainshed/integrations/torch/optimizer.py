"""Sees the steps of any torch optimizer, and works out which step the program has resumed from.

Of several optimizers, the first to step counts for all. Most keep the step's number in their state.
SGD does not, so the operator is also told when the program saves, and whether it has loaded.
"""

import contextlib
import functools
import sys
import weakref
import zlib
from collections.abc import Callable
from typing import Any

from trainshed.integrations.torch import gpu_use, roles, timers
from trainshed.ipc import steps
from trainshed.protocol.steps import UNKNOWN_WEIGHTS
from trainshed.runtime import import_hooks

_TAKEOVER_STEPS = 20  # another optimizer that takes so many in a row has begun a loop of its own
_CAPTURE_STEPS = 32  # a CUDA graph is captured after a few steps to warm up


def install() -> None:
    import_hooks.after_import({"torch": _patch})


class _Counter:
    def __init__(self, torch: Any) -> None:
        self.has_entered = False
        self._torch = torch
        self._weights = ""  # a hash of what has been loaded since the last step
        self._counted: tuple[weakref.ref[Any], steps.Loop] | None = None
        self._rival: tuple[weakref.ref[Any], steps.Loop] | None = None

    def after_step(self, optimizer: Any) -> None:
        gpu_use.check_training(self._torch)
        timers.optimizers[id(optimizer)] = optimizer
        # Of nested calls, as in a wrapper or in `super().step()`, the innermost counts.
        is_innermost, self.has_entered = self.has_entered, False
        if not is_innermost or steps.is_in_call():
            return
        loop = steps.current()
        if not (loop and self._counted and self._counted[1] is loop):
            self._follow(self._open(optimizer))
        elif (counted := self._counted[0]()) is optimizer or (
            counted is None and loop.count < _TAKEOVER_STEPS  # one is made for each step
        ):
            self._rival, self._weights = None, ""
            if counted is None:
                self._counted = weakref.ref(optimizer), loop
            loop.tick(loop.step + 1)
            if loop.count < _CAPTURE_STEPS:
                self._is_capturing()
        elif self._rival and self._rival[0]() is optimizer:
            rival = self._rival[1]
            rival.tick(rival.step + 1)
            if counted is None or rival.count >= _TAKEOVER_STEPS:
                self._follow(self._rival)
        elif not (self._rival and self._rival[0]()):
            self._rival = self._open(optimizer)

    def note_optimizer(self, *_: object) -> None:
        steps.note(has_optimizer=True)

    def note_state(self, *_: object) -> None:
        self.note_optimizer()
        self._weights = self._weights or UNKNOWN_WEIGHTS

    def note_weights(self, _: object, state: Any = None, *__: object) -> None:
        """The same hash as at an earlier start means the same step, as with pretrained weights."""
        known, self._weights = self._weights, UNKNOWN_WEIGHTS
        if known == UNKNOWN_WEIGHTS or steps.current() or steps.is_in_call():
            return
        with contextlib.suppress(Exception):  # it may be any mapping, of any kind of tensor
            tensors = [one for one in state.values() if isinstance(one, self._torch.Tensor)]
            if all(type(one) is self._torch.Tensor and _is_readable(one) for one in tensors):
                firsts = [one[(0,) * one.dim()].item() for one in tensors if one.numel()]
                self._weights = f"{zlib.crc32(repr([known, firsts]).encode()):x}"

    def _open(self, optimizer: Any) -> tuple[weakref.ref[Any], steps.Loop] | None:
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            if frame.f_code.co_name == "_init_optim_state":  # a dummy step, before DCP loads
                return None
        done = 0
        with contextlib.suppress(Exception):
            state: Any = next(iter(optimizer.state.values()), {})
            step = state.get("step", optimizer.param_groups[0].get("step"))
            if not self._is_capturing() and (isinstance(step, int) or _is_readable(step)):
                done = max(int(step) - 1, 0)
        loop = steps.Loop("optimizer", done or (None if self._weights else 0))
        loop.tick(done + 1)
        return weakref.ref(optimizer), loop

    def _follow(self, found: tuple[weakref.ref[Any], steps.Loop] | None) -> None:
        if found:
            self._counted, self._rival = found, None
            steps.follow(found[1], self._weights)

    def _is_capturing(self) -> bool:
        cuda = self._torch.cuda
        if is_capturing := bool(cuda.is_initialized() and cuda.is_current_stream_capturing()):
            steps.note(hidden=True)
        return is_capturing


def _is_readable(tensor: Any) -> bool:
    """On a lazy device, such as XLA's, a read would compile a graph."""
    return bool(tensor.is_cpu or tensor.is_cuda)


def _patch(torch: Any) -> None:
    module: Any = sys.modules.get("torch.optim.optimizer")
    if not hasattr(module, "register_optimizer_step_post_hook"):  # since torch 2.0
        return
    counter = _Counter(torch)
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
    uncompiled = getattr(torch, "_disable_dynamo", lambda function: function)

    @uncompiled  # type: ignore[untyped-decorator]
    def count(optimizer: Any) -> None:
        counter.after_step(optimizer)

    def before_step(*_: object) -> None:
        counter.has_entered = True

    def after_step(optimizer: Any, *_: object) -> None:
        # This breaks a graph. torch's optimizers do so anyway, but another's may have to be whole.
        if not is_compiling() or type(optimizer).__module__.startswith("torch."):
            count(optimizer)

    def precede(owner: type, name: str, note: Callable[..., object]) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def noted(*args: Any, **kwargs: Any) -> Any:
            if not is_compiling():
                note(*args)
            return method(*args, **kwargs)

        setattr(owner, name, noted)

    timers.install(torch)
    ddp = torch.nn.parallel.DistributedDataParallel
    precede(ddp, "__init__", lambda model, *_: roles.ddp_models.setdefault(id(model), model))
    module.register_optimizer_step_pre_hook(before_step)
    module.register_optimizer_step_post_hook(after_step)
    precede(module.Optimizer, "__init__", counter.note_optimizer)
    precede(module.Optimizer, "__setstate__", counter.note_state)
    precede(torch.nn.Module, "load_state_dict", counter.note_weights)
    for owner in (module.Optimizer, torch.nn.Module):
        precede(owner, "state_dict", lambda *_: steps.note_save())
