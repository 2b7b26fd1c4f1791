"""Notes what torch's flight recorder leaves out, or loses: see `ipc.position`."""

import atexit
import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from trainshed.integrations.torch import process_group
from trainshed.ipc import channel, control, position
from trainshed.runtime import import_hooks

_TRANSFERS = ("send", "recv", "recv_anysource")
_SET_TERMINATE = "_ZSt13set_terminatePFvvE"  # C++'s std::set_terminate


def install() -> None:
    import_hooks.after_import({position.C10D: _patch, "torch._dynamo": _hide_from_compiler})


def _patch(module: Any) -> None:
    for name in _TRANSFERS:
        setattr(module.ProcessGroup, name, _counting(name, getattr(module.ProcessGroup, name)))
    initialise, destroy = module.init_process_group, module.destroy_process_group
    barrier = module.monitored_barrier

    @functools.wraps(initialise)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        result = initialise(*args, **kwargs)
        position.note_start(module.get_rank() if module.get_world_size() > 1 else None)
        if position.rank is not None:
            if not channel.is_rank():  # or the agent would not know to ask this process
                control.start().send_position()
            with contextlib.suppress(AttributeError):  # before torch 2.1
                if set(re.findall(r":(\w+)", module.get_backend_config())) == {"gloo"}:
                    _speak_before_abort()
        return result

    @functools.wraps(destroy)
    def destroy_process_group(group: Any = None) -> Any:
        if module.is_initialized() and group in (None, module.GroupMember.WORLD):
            position.note_end()
        return destroy(group)

    @functools.wraps(barrier)
    def monitored_barrier(group: Any = None, *args: Any, **kwargs: Any) -> Any:
        position.note_monitored_barrier(module.GroupMember.WORLD if group is None else group)
        return barrier(group, *args, **kwargs)

    process_group.replace(module, "monitored_barrier", monitored_barrier)
    process_group.replace(module, "init_process_group", init_process_group)
    process_group.replace(module, "destroy_process_group", destroy_process_group)


def _counting(name: str, native: Callable[..., Any]) -> Callable[..., Any]:
    def transfer(self: Any, *args: Any, **kwargs: Any) -> Any:
        tensors, peer, *_ = *args, *kwargs.values(), None, None
        peer = kwargs.get("dstRank", kwargs.get("srcRank", peer))
        position.note_transfer(
            self,
            name == "send",
            kwargs.get("tensors", tensors),
            None if name == "recv_anysource" else peer,
        )
        return native(self, *args, **kwargs)

    # By this name pybind11 sees that a subclass's call has come through here already.
    transfer.__code__ = transfer.__code__.replace(co_name=name)
    return functools.wraps(native)(transfer)


def _hide_from_compiler(dynamo: Any) -> None:
    """Or it would compile the program anew for each count."""
    if c10d := sys.modules.get(position.C10D):
        for name in _TRANSFERS:
            setattr(c10d.ProcessGroup, name, dynamo.disable(getattr(c10d.ProcessGroup, name)))


@functools.cache
def _speak_before_abort() -> object:
    """gloo aborts a rank that receives more than it expects, and its record would go with it.

    NCCL aborts only after a long wait, in which the position has been sent.
    """
    with contextlib.suppress(ImportError, OSError, AttributeError):  # another C++ library
        import ctypes  # noqa: PLC0415 (some minimal builds lack it)

        handler_type = ctypes.CFUNCTYPE(None)
        set_terminate = ctypes.CDLL("libstdc++.so.6", os.RTLD_NOLOAD)[_SET_TERMINATE]
        set_terminate.argtypes, set_terminate.restype = [handler_type], handler_type

        def speak() -> None:
            try:
                control.start().send_position()
            finally:
                earlier()

        handler = handler_type(speak)
        earlier = set_terminate(handler)
        atexit.register(set_terminate, earlier)  # an interpreter that ends runs no callback
        # A callback waits for the GIL, which a loader's worker may hold while its decoder aborts.
        os.register_at_fork(after_in_child=lambda: set_terminate(earlier))
        return handler  # which the cache keeps alive
    return None
