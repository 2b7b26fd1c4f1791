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
    def __init__(self, torch: Any, owner: type, name: str, observe: Observer) -> None:
        self._owner, self._name, self._observe = owner, name, observe
        self._is_traced = torch.compiler.is_dynamo_compiling  # its code must hold for any step
        self._method = vars(owner)[name]

    def __get__(self, subject: Any, kind: type | None = None) -> Any:
        # In a subclass, pybind11 would take a wrapper for an override, and call it without end.
        if type(subject) is self._owner and (self._is_traced() or step_timer.current):
            return functools.partial(self.call, subject)
        return self._method.__get__(subject, kind)

    def call(self, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = self._method.__get__(subject, self._owner)
        if not self._observe(self._name, subject, args):
            return method(*args, **kwargs)
        with step_timer.waiting():
            return method(*args, **kwargs)


class _Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with step_timer.waiting():
            return self._function(*args, **kwargs)


ENTRIES = ((_Method, "call"), (_Function, "__call__"))  # what a program's calls come in by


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
            setattr(owner, name, _Method(torch, owner, name, observe))
    if not isinstance(dist._broadcast_coalesced, _Function):  # of DDP's buffers, before a pass
        dist._broadcast_coalesced = _Function(dist._broadcast_coalesced)
