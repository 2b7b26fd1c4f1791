"""How far this rank has come in its exchanges, from torch's flight recorder and its counters.

Much of that is private to torch. What the two backends record differs:

- NCCL has a recorder of its own. It numbers a call before it connects and records it only after,
  and of a batch it retires only the entry that stands for the whole.
- gloo records no send or receive, but its sequence number counts them, also those that make up
  a monitored barrier.

So `integrations.torch.exchanges` counts sends and receives, in the same way for both.
"""

import contextlib
import dataclasses
import math
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from trainshed.ipc import channel, steps
from trainshed.protocol import stalls
from trainshed.protocol.stalls import OWN_GROUP, Group, Peer, Position
from trainshed.runtime import ranks

C10D = "torch.distributed.distributed_c10d"
FINISH = "finish"  # the call in which a rank that has finished waits for the others

_REST_S_PER_ENTRY = 0.015  # about 500 times as long as it takes to read
_DUMPS = ("_dump_fr_trace", "_dump_nccl_trace")
# In any other call, the ranks' inputs may differ.
_EQUAL_INPUTS = {"all_reduce", "broadcast", "reduce", "all_gather"}
_EQUAL_INPUTS |= {"_all_gather_base", "_reduce_scatter_base", "reduce_scatter"}
_OPERATIONS = {"all_reduce_barrier": "barrier"}
_TYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "Byte": "uint8"}
_TYPES |= {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8"}

Entry = dict[str, Any]

rank: int | None = None  # torch's, if it has had peers. A program's child has no other.
transfers = 0  # sends and receives
rest_s = 0.0  # if `take` is called no more often, it costs the program's steps next to nothing
_transfers_in: dict[str, int] = {}  # by group
_monitored: set[str] = set()  # groups whose ranks' sequence numbers differ
_peers: dict[int, Peer] = {}  # the latest is last
_receives_from_any = False
_last: Position | None = None  # as it was when the groups were destroyed


def note_start(own_rank: int | None) -> None:
    """A new default group has been made."""
    global rank, _receives_from_any, _last
    rank, _receives_from_any, _last = own_rank, False, None
    _transfers_in.clear()
    _monitored.clear()
    _peers.clear()


def note_end() -> None:
    """The groups are about to be destroyed."""
    global _last
    _last = (found := take()) and dataclasses.replace(found, has_left=True)


def has_left() -> bool:
    return _last is not None


def note_monitored_barrier(group: Any) -> None:
    with contextlib.suppress(Exception):  # torch says what is wrong with the group
        _monitored.add(group.group_name)


def note_transfer(group: Any, is_send: bool, tensors: Any, group_rank: int | None) -> None:
    global transfers, _receives_from_any
    transfers += 1
    with contextlib.suppress(Exception):  # a group that torch.distributed does not know
        _transfers_in[group.group_name] = _transfers_in.get(group.group_name, 0) + 1
        if group_rank is None:
            _receives_from_any = True
            return
        other = sys.modules[C10D].get_global_rank(group, group_rank)
        peer = _peers[other] = _peers.pop(other) if other in _peers else Peer(rank=other)
        data = f"{tensors[0].numel()} {str(tensors[0].dtype).removeprefix('torch.')}"
        if is_send:
            peer.sends, peer.sent = peer.sends + 1, data
        else:
            peer.receives, peer.received = peer.receives + 1, data


def take() -> Position | None:
    """It holds the GIL for some tens of milliseconds, once the recorder is full."""
    own = list(_own_group())
    if _last:
        return dataclasses.replace(_last, groups=_with_own(_last.groups, own))
    try:
        groups = _torch_groups()
    except Exception as error:
        steps.warn(f"torch's record of collectives cannot be read, to name a stall: {error!r}")
        return None
    return Position(
        groups=_with_own(groups, own),
        peers=[dataclasses.replace(one) for one in [*_peers.values()][::-1][: stalls.MAX_PEERS]],
        receives_from_any=_receives_from_any,
    )


def _with_own(groups: list[Group], own: list[Group]) -> list[Group]:
    return [one for one in groups if one.name != OWN_GROUP][: stalls.MAX_GROUPS - 1] + own


def _own_group() -> Iterator[Group]:
    """`report()` and its like."""
    if channel.is_rank() and (size := ranks.current().size) > 1:
        begun, call = channel.calls_begun, channel.current_call
        if call == FINISH:
            begun, call = begun - 1, None
        calls = {str(begun): f"{call}()"} if call else {}
        yield Group(
            id=OWN_GROUP,
            name=OWN_GROUP,
            size=size,
            begun=begun,
            done=begun - len(calls),
            calls=calls,
        )


def _torch_groups() -> list[Group]:
    c10d: Any = sys.modules.get(C10D)
    if rank is None or not c10d:
        return []
    recorded, found = _recorded(), []
    for group, members in list(c10d._world.pg_group_ranks.items()):
        if len(members) < 2 or not hasattr(group, "_device_types"):  # torch's mark for "not in it"
            continue
        name = group.group_name
        label = "the default group" if name == "0" else f"group {name[:8]}"
        identity = zlib.crc32(repr((name, sorted(members))).encode())
        for backend, number in _sequence_numbers(group).items():
            entries = recorded.get((name, backend), []) if number else []
            if backend == "gloo":
                is_of_use = not entries and name not in _monitored
                number = max(number - _transfers_in.get(name, 0), 0) if is_of_use else 0
            blank = Group(id=f"{backend}-{identity:x}", name=label, size=len(members))
            used_at = entries[-1]["time_created_ns"] if entries else 0
            found.append((used_at, summarise(blank, entries, number)))
    groups = [group for _, group in sorted(found, key=lambda pair: -pair[0])]
    told = sorted(groups, key=lambda one: one.done == one.begun)[: stalls.MAX_GROUPS_WITH_CALLS]
    return [one if one in told else dataclasses.replace(one, calls={}) for one in groups]


def _sequence_numbers(group: Any) -> dict[str, int]:
    found = {}
    for device in group._device_types:
        with contextlib.suppress(RuntimeError):  # a backend that does not count
            backend = group._get_backend(device)
            found[backend.name()] = int(backend._get_sequence_number_for_group())
    return found


def _recorded() -> dict[tuple[str, str], list[Entry]]:
    """The collectives, oldest first, by group and backend."""
    global rest_s
    import pickle  # noqa: PLC0415 (the agent imports this module too)

    native = sys.modules["torch._C._distributed_c10d"]
    if not (dumps := [getattr(native, name) for name in _DUMPS if hasattr(native, name)]):
        steps.warn("this torch has no flight recorder, so a stall's calls cannot be named")
    found: dict[tuple[str, str], list[Entry]] = {}
    records = [pickle.loads(dump(True, False, False)) for dump in dumps]  # with no stacks
    entries = [entry for record in records for entry in record.get("entries", ())]
    rest_s = len(entries) * _REST_S_PER_ENTRY
    for entry in entries:
        if not entry["is_p2p"]:
            key = entry["process_group"][0], entry["profiling_name"].partition(":")[0]
            found.setdefault(key, []).append(entry)
    return found


def summarise(group: Group, entries: list[Entry], begun: int) -> Group:
    """`begun` may be ahead of the entries, or there may be none."""
    if not entries:
        return dataclasses.replace(group, begun=begun, done=max(begun - 1, 0))
    calls: dict[int, Entry] = {}
    over = set()
    for entry in entries:
        if entry["pg_id"] == entries[-1]["pg_id"]:  # a destroyed group may have had this name
            calls.setdefault(entry["collective_seq_id"], entry)
            if entry["retired"] or entry["state"] == "completed":
                over.add(entry["collective_seq_id"])
    done = min(calls.keys() - over, default=max(calls) + 1) - 1
    shown = [number for number in calls if number <= done + stalls.MAX_CALLS // 2]
    return dataclasses.replace(
        group,
        begun=max(begun, *calls),
        done=done,
        calls={str(number): _describe(calls[number]) for number in shown[-stalls.MAX_CALLS :]},
    )


def _describe(entry: Entry) -> str:
    operation: str = entry["profiling_name"].partition(":")[2]
    if operation in _EQUAL_INPUTS and (sizes := entry["input_sizes"]):
        kind = entry["input_dtypes"][0]
        amount = f"{sum(map(math.prod, sizes))} {_TYPES.get(kind, kind.lower())}"
        return f"{operation.removeprefix('_').removesuffix('_base')} of {amount}"
    return _OPERATIONS.get(operation, operation)
