"""Marks where a timed step waits for other ranks. In all other steps, torch's own methods run."""

import functools
from collections.abc import Callable
from typing import Any

from trainshed.ipc import step_timer

# Under NCCL these put their wait on the caller's stream themselves. Versions differ in the names.
_COLLECTIVES = [
    "_allgather_base",
    "_reduce_scatter_base",
    "all_gather_single",
    "all_gather_single_coalesced",
    "all_to_all_single",
    "allgather",
    "allgather_coalesced",
    "allgather_into_tensor_coalesced",
    "allreduce",
    "allreduce_coalesced",
    "alltoall",
    "alltoall_base",
    "barrier",
    "broadcast",
    "gather",
    "monitored_barrier",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_single_coalesced",
    "reduce_scatter_tensor_coalesced",
    "scatter",
    "_end_coalescing",
]
TRANSFERS = ("send", "recv", "recv_anysource")

# Gets the method's name, its object and its arguments, and says whether the step waits in it.
Observer = Callable[[str, Any, tuple[Any, ...]], bool]


class _Method:
    def __init__(self, owner: type, name: str, observe: Observer) -> None:
        self._owner, self._name, self._observe = owner, name, observe
        self._method = vars(owner)[name]

    def __get__(self, subject: Any, kind: type | None = None) -> Any:
        method = self._method.__get__(subject, kind)
        # In a subclass, pybind11 would take a wrapper for an override, and call it without end.
        if step_timer.current and type(subject) is self._owner:
            return functools.partial(self._call, subject, method)
        return method

    def _call(self, subject: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._observe(self._name, subject, args):
            return method(*args, **kwargs)
        with step_timer.waiting():
            return method(*args, **kwargs)


def wrap(torch: Any, observe: Observer) -> None:
    """Before each timed step, since another patch may have taken a wrapper's place."""
    dist = torch.distributed
    methods = [
        (dist.Work, "wait"),
        (torch._C.Future, "wait"),
        (torch.cuda.Stream, "wait_event"),  # FSDP communicates on streams of its own
        *(
            (dist.ProcessGroup, n)
            for n in (*_COLLECTIVES, *TRANSFERS)
            if n in vars(dist.ProcessGroup)
        ),
    ]
    for owner, name in methods:
        if not isinstance(vars(owner)[name], _Method):
            setattr(owner, name, _Method(owner, name, observe))
    _wrap_broadcast(dist)


@functools.cache
def _wrap_broadcast(dist: Any) -> None:
    broadcast = dist._broadcast_coalesced  # of DDP's buffers, before each forward pass

    @functools.wraps(broadcast)
    def broadcast_coalesced(*args: Any, **kwargs: Any) -> Any:
        with step_timer.waiting():
            return broadcast(*args, **kwargs)

    dist._broadcast_coalesced = broadcast_coalesced
