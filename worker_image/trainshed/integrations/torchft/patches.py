"""Fits torchft to pods, once a program imports it. All use of its internals is here.

- It gives its peers the host's name, and a pod's name resolves nowhere else.
- It counts on torchrun's agent for the group's store.
- It takes an unchanged quorum id to mean unchanged peers, and a new lighthouse counts from 1.
- In 0.2.0 its DDP raises when a peer dies within a step, where it should drop that step.
"""

import contextlib
import functools
import inspect
import os
import zlib
from types import ModuleType
from typing import Any

from trainshed import context
from trainshed.ipc import replica_group
from trainshed.protocol import job
from trainshed.resuming import hooks
from trainshed.runtime import attempt_config, import_hooks

# torchft spreads its retries over the quorum's timeout, so many also means soon.
_QUORUM_RETRIES = 600
_IDS_PER_QUORUM = 1_000_000

_stores: list[object] = []


def install() -> None:
    if attempt_config.replica():
        import_hooks.after_import(
            {
                "torchft.checkpointing.http_transport": _transport,
                "torchft.manager": _manager,
                "torchft.ddp": _ddp,
            }
        )


def _own_host() -> str:
    ip = os.environ[job.POD_IP_VARIABLE]
    return f"[{ip}]" if ":" in ip else ip


def _transport(module: ModuleType) -> None:
    if not hooks.fit("torchft", module, "HTTPTransport.address", otherwise="groups may not heal"):
        return
    by_name = module.HTTPTransport.address

    @functools.wraps(by_name)
    def address(self: object) -> str:
        return f"http://{_own_host()}:{by_name(self).rpartition(':')[2]}"

    module.HTTPTransport.address = address


def _ddp(module: ModuleType) -> None:
    lost = "the loss of one group may fail the others"
    if not hooks.fit("torchft", module, "DistributedDataParallel._comm_hook", otherwise=lost):
        return
    reduce = module.DistributedDataParallel._comm_hook

    @functools.wraps(reduce)
    def comm_hook(state: Any, bucket: Any) -> Any:
        try:
            return reduce(state, bucket)
        except (AssertionError, AttributeError):  # a failed allreduce leaves it no future
            if not state.errored():
                raise
        gradients = bucket.buffer()
        unreduced = module.torch.futures.Future(devices=[gradients.device] * gradients.is_cuda)
        unreduced.set_result(gradients)
        return unreduced

    module.DistributedDataParallel._comm_hook = staticmethod(comm_hook)


def _manager(module: ModuleType) -> None:
    construct, vote = module.Manager.__init__, module.Manager.should_commit
    signature = inspect.signature(construct)
    defaults = "Manager(hostname, rank, world_size, replica_id, quorum_retries, store_port)"
    hooks.fit("torchft", module, defaults, otherwise="the program must configure it for pods")
    lost = "groups may not meet after a lighthouse is lost"
    hooks.fit("torchft", module, "ManagerClient._quorum", otherwise=lost)

    @functools.wraps(construct)
    def with_defaults(*args: Any, **kwargs: Any) -> None:
        replica_group.has_manager = True
        call = signature.bind(*args, **kwargs)
        for name, value in _manager_defaults().items():
            if name in signature.parameters and call.arguments.get(name) is None:
                call.arguments[name] = value
        if context.get_context().get_replica_rank() == 0 and not call.arguments.get("store_port"):
            _host_store(module.TCPStore)
        construct(*call.args, **call.kwargs)

    @functools.wraps(vote)
    def should_commit(*args: Any, **kwargs: Any) -> Any:
        if committed := vote(*args, **kwargs):
            replica_group.note_in_step()
        return committed

    module.Manager.__init__, module.Manager.should_commit = with_defaults, should_commit
    vars(module)["ManagerClient"] = functools.partial(_Client, module.ManagerClient)


def _manager_defaults() -> dict[str, object]:
    place = context.get_context()
    return {
        "hostname": _own_host(),
        "rank": place.get_replica_rank(),
        "world_size": place.get_replica_group_size(),
        "replica_id": f"group_{place.get_replica_group():05d}",  # quorums are in this order
        "quorum_retries": _QUORUM_RETRIES,
    }


def _host_store(store_class: Any) -> None:
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    with contextlib.suppress(RuntimeError):  # the program has a store of its own there
        _stores.append(
            store_class(*address, is_master=True, wait_for_workers=False, multi_tenant=True)
        )


class _Client:
    """Stands in for a `ManagerClient`, and tells apart quorums that two lighthouses numbered alike.

    The id decides whether a group connects to its peers anew, and under which keys of the store.
    """

    def __init__(self, make: Any, *args: Any, **kwargs: Any) -> None:
        self._client = make(*args, **kwargs)
        self._last: object = None
        self._id = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def _quorum(self, *args: Any, **kwargs: Any) -> Any:
        quorum = self._client._quorum(*args, **kwargs)
        told = quorum.quorum_id, quorum.replica_ids
        # A group that has fallen behind has missed a quorum, whatever this one is called.
        if told != self._last or quorum.heal or kwargs.get("commit_failures"):
            mark = zlib.crc32(repr((quorum.replica_ids, quorum.max_step)).encode())
            self._last, self._id = told, quorum.quorum_id * _IDS_PER_QUORUM + mark % _IDS_PER_QUORUM
        quorum.quorum_id = self._id
        return quorum
