"""What a program has named.

Modules and optimizers are large, and mostly alike on all ranks. All else is each rank's own.
"""

import pickle
import random
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils import data

from trainshed.integrations.loop.refill import refilled
from trainshed.resuming import details
from trainshed.resuming.generators import Generators
from trainshed.resuming.loader_workers import Workers

_SAMPLE = 4096  # elements of a tensor

Key = tuple[str, str]  # a kind of own state, and a name


class Named:
    def __init__(self) -> None:
        self.items: dict[str, Any] = {}
        self.fed: list[object] = []  # the loaders whose position the loop keeps
        self.replaced: set[str] = set()  # the names that the loop has given another object
        self.assigned: set[str] = set()  # those of them that had or have a `state_dict`
        self._buffers: dict[str, list[tuple[Any, str]]] = {}
        self._generators: Generators | None = None

    def put(self, name: str, value: Any) -> None:
        if not name.isidentifier():
            raise ValueError(f"{name!r} cannot name state, since it is no Python identifier")
        if name not in self.items and any(map(is_stateful, _members(value))):
            raise TypeError(
                f"state.{name} is a {type(value).__name__} of objects that have a state_dict:"
                " give each a name of its own"
            )
        if isinstance(value, Iterator) and not is_stateful(value):
            raise TypeError(f"state.{name} is an iterator: read its source with state.batches()")
        if _draws(value) or _draws(self.items.get(name)):
            self._generators = None
        self._buffers.pop(name, None)
        if self.items.get(name, self) is not value:
            self.replaced.add(name)
        if is_stateful(value) or is_stateful(self.items.get(name)):
            self.assigned.add(name)
        self.items[name] = value

    def of_type(self, kind: Any) -> dict[str, Any]:
        return {name: one for name, one in self.items.items() if isinstance(one, kind)}

    def replicas(self) -> dict[str, Any]:
        """The DDP models."""
        found = {name: _uncompiled(one) for name, one in self.of_type(torch.nn.Module).items()}
        return {n: one for n, one in found.items() if isinstance(one, DistributedDataParallel)}

    def sharded(self) -> dict[str, Any]:
        fsdp = getattr(sys.modules.get("torch.distributed.fsdp"), "FullyShardedDataParallel", ())
        found = {
            name: one
            for name, one in self.of_type(torch.nn.Module).items()
            if any(map(is_shard, one.parameters()))
            or any(isinstance(part, fsdp) for part in one.modules())
        }
        parameters = {id(one) for module in found.values() for one in module.parameters()}
        for name, one in self.items.items():
            if isinstance(one, torch.optim.Optimizer):
                if any(id(each) in parameters or is_shard(each) for each in parameters_of(one)):
                    found[name] = one
            elif parameters and is_stateful(one) and not _is_large(one):
                found |= {name: one} if any(map(is_shard, tensors(one.state_dict()))) else {}
        return found

    def whole(self) -> dict[str, Any]:
        """The modules, without their wrappers, and the optimizers that are not sharded."""
        sharded = self.sharded()
        large = {n: one for n, one in self.items.items() if _is_large(one) and n not in sharded}
        return {name: _unwrapped(one) for name, one in large.items()}

    def summaries(self) -> dict[str, int]:
        """They differ among ranks if the weights do. DDP vouches for its own."""
        same = {id(one) for model in self.replicas().values() for one in model.parameters()}
        found = {}
        for name, one in self.whole().items():
            own = [each for each in parameters_of(one) if id(each) not in same]
            if own and isinstance(one, torch.optim.Optimizer):
                own += tensors([one.state.get(each) for each in own])
            found[name] = zlib.crc32(pickle.dumps([_summary(each) for each in own]))
        return found

    def stateful(self) -> set[str]:
        return {name for name, one in self.items.items() if is_stateful(one)}

    def gpu(self) -> int | None:
        """The modules', unless the current GPU is one of theirs."""
        modules = [*self.replicas().values(), *self.of_type(torch.nn.Module).values()]
        used = [one.device.index for each in modules for one in each.parameters() if one.is_cuda]
        return used[0] if used and torch.cuda.current_device() not in used else None

    def fingerprint(self) -> object:
        """It changes with anything that a module or an optimizer saves, or if one is replaced."""
        found = []
        for one in filter(_is_large, self.items.values()):
            weights = parameters_of(one)
            if isinstance(one, torch.nn.Module):
                held = [*weights, *one.buffers()]
            else:
                state = getattr(one, "optim", one).state  # ZeroRedundancyOptimizer has it within
                held = [state.get(each) for each in weights]
            found.append((id(one), [each._version for each in weights], _fingerprint(held)))
        return repr(found)

    def beginning(self) -> int:
        """What may tell this state from another loop's. A text or a float may be the time."""
        found: list[object] = []
        for name, one in sorted(self.items.items()):
            if isinstance(one, torch.nn.Module):
                found.append((name, _fingerprint(parameters_of(one))))
            elif isinstance(one, torch.optim.Optimizer):
                found.append((name, details.of_settings(one.defaults)))
            else:
                found.append((name, _fingerprint(one if isinstance(one, int) else tensors(one))))
        return zlib.crc32(ascii(found).encode())

    def random(self) -> dict[str, Any]:
        return self._found_generators().capture()

    def restore_random(self, state: dict[str, Any]) -> None:
        self._found_generators().restore(state)

    def own(self, but: Any = ()) -> dict[Key, Any]:
        """It refers to the live objects."""
        found: dict[Key, Any] = {}
        for name, one in list(self.items.items()):
            if isinstance(one, torch.nn.Module):
                found["buffers", name] = [held[key] for held, key in self._buffer_places(name)]
            elif isinstance(one, torch.optim.Optimizer):
                groups = one.param_groups
                found["groups", name] = [{k: g[k] for k in g if k != "params"} for g in groups]
            elif name in but or any(one is loader for loader in self.fed):
                found["elsewhere", name] = None
            elif is_stateful(one):
                found["state", name] = one.state_dict()
            elif isinstance(one, data.DataLoader):
                found["workers", name] = not isinstance(one._iterator, Workers | None)
            elif not _draws(one):
                found["value", name] = one, name in self.replaced
        return found

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def restore_own(self, name: str, kind: str, saved: Any) -> None:
        one = self.items.get(name)
        if kind == "value":
            value, is_replaced = saved
            self.put(name, value if is_replaced else refilled(one, value, self._weights()))
            if is_replaced:
                self.replaced.add(name)
        elif one is None:
            return
        elif kind == "buffers":
            for (held, key), buffer in zip(self._buffer_places(name), saved, strict=True):
                held[key] = refilled(held[key], buffer)
        elif kind == "groups":
            for group, settings in zip(one.param_groups, saved, strict=True):
                group.update({key: refilled(group.get(key), settings[key]) for key in settings})
        elif kind == "state":
            one.load_state_dict(saved)
        elif kind == "workers" and saved and one._iterator is None:
            iter(one)  # persistent workers draw their seed only when they start

    def _weights(self) -> Iterator[Any]:
        for one in self.of_type(torch.nn.Module).values():
            yield from (*one.parameters(), *one.buffers())

    def _buffer_places(self, name: str) -> list[tuple[Any, str]]:
        """All but those that DDP overwrites with rank 0's."""
        if name not in self._buffers:
            model = self.replicas().get(name)
            is_shared = model and model.broadcast_buffers
            named = model.module.named_buffers() if model and is_shared else ()
            shared = {id(one) for n, one in named if model and n not in model.parameters_to_ignore}
            self._buffers[name] = [
                (part._buffers, key)
                for part in self.items[name].modules()
                for key, one in part._buffers.items()
                if not (key in part._non_persistent_buffers_set or is_shard(one))
                if id(one) not in shared and not (is_shared and one is None)
            ]
        return self._buffers[name]

    def _found_generators(self) -> Generators:
        if not self._generators:
            drawing = {name: one for name, one in self.items.items() if _draws(one)}
            self._generators = Generators(types.SimpleNamespace(**drawing))
        return self._generators


def is_stateful(one: object) -> bool:
    return hasattr(one, "state_dict") and hasattr(one, "load_state_dict")


def parameters_of(one: Any) -> list[Any]:
    if isinstance(one, torch.nn.Module):
        return list(one.parameters())
    return [each for group in one.param_groups for each in group["params"]]


def tensors(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [one for member in _members(value) for one in tensors(member)]


def _members(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _is_large(one: object) -> bool:
    return isinstance(one, torch.nn.Module | torch.optim.Optimizer)


def is_shard(tensor: object) -> bool:
    return hasattr(tensor, "device_mesh")


def _draws(one: object) -> bool:
    numpy = sys.modules.get("numpy.random")
    kinds = (numpy.Generator, numpy.RandomState) if numpy else ()
    return isinstance(one, (torch.Generator, random.Random, data.DataLoader, *kinds))


def _uncompiled(one: Any) -> Any:
    return getattr(one, "_modules", {}).get("_orig_mod", one)


def _unwrapped(one: Any) -> Any:
    one = _uncompiled(one)
    return _uncompiled(one.module) if isinstance(one, DistributedDataParallel) else one


def _summary(tensor: Any) -> object:
    flat = tensor.detach().to_dense().reshape(-1)
    return flat.sum().item(), flat[:: len(flat) // _SAMPLE + 1].tolist()


def _fingerprint(value: Any) -> object:
    """Unlike a sum of floats, a sum of the bits shows the least change."""
    if not isinstance(value, torch.Tensor):
        if isinstance(value, dict | list | tuple):
            return [_fingerprint(one) for one in _members(value)]
        return value if isinstance(value, int | float) else None
    local: Any = value.detach().to_local() if is_shard(value) else value.detach()
    is_plain = type(local) is torch.Tensor and not (local.is_quantized or local.is_meta)
    if not (is_plain and local.layout is torch.strided and local.numel()):
        return tuple(value.shape)
    if not local.untyped_storage().size():  # FSDP has freed it
        return None
    flat = local.contiguous().view(-1)
    bits = flat.view({1: torch.uint8, 2: torch.int16}.get(flat.element_size(), torch.int32))
    sample = bits[:: len(bits) // _SAMPLE + 1].tolist()
    return bits.sum(dtype=bits.dtype).item(), zlib.crc32(pickle.dumps(sample))
