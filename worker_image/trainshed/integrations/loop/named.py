"""What a program has named.

Modules and optimizers are large, and mostly alike on all ranks. All else is each rank's own.
"""

import enum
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

from trainshed.resuming.generators import Generators
from trainshed.resuming.loader_workers import Workers

_SAMPLE = 4096  # elements of a tensor

Key = tuple[str, str]  # a kind of own state, and a name


class Named:
    def __init__(self) -> None:
        self.items: dict[str, Any] = {}
        self.fed: list[object] = []  # the loaders whose position the loop keeps
        self.replaced: set[str] = set()  # the names that the loop has given another object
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

    def versions(self) -> object:
        """They change with the weights, and if a module or an optimizer is replaced."""
        large = filter(_is_large, self.items.values())
        return [(id(one), [each._version for each in parameters_of(one)]) for one in large]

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
            self.put(name, value if is_replaced else _refilled(one, value))
            if is_replaced:
                self.replaced.add(name)
        elif one is None:
            return
        elif kind == "buffers":
            for (held, key), buffer in zip(self._buffer_places(name), saved, strict=True):
                held[key] = _refilled(held[key], buffer)
        elif kind == "groups":
            for group, settings in zip(one.param_groups, saved, strict=True):
                group.update({key: _refilled(group.get(key), settings[key]) for key in settings})
        elif kind == "state":
            one.load_state_dict(saved)
        elif kind == "workers" and saved and one._iterator is None:
            iter(one)  # persistent workers draw their seed only when they start

    def _buffer_places(self, name: str) -> list[tuple[Any, str]]:
        """Only DDP makes the ranks' buffers alike."""
        if name not in self._buffers:
            parts = () if name in self.replicas() else self.items[name].modules()
            self._buffers[name] = [
                (part._buffers, key)
                for part in parts
                for key, one in part._buffers.items()
                if not (key in part._non_persistent_buffers_set or is_shard(one))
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


def _refilled(live: Any, saved: Any) -> Any:
    """In place if it can be, since the program may know the object by another name too."""
    if isinstance(live, torch.Tensor) and isinstance(saved, torch.Tensor):
        is_alike = (live.shape, live.dtype) == (saved.shape, saved.dtype)
        return live.copy_(saved) if is_alike and live.is_leaf else saved
    if type(live) is not type(saved) or live is saved or isinstance(live, enum.Enum | type):
        return saved
    if isinstance(live, dict | set):
        live.clear()
        live.update(saved)
    elif isinstance(live, list) or (hasattr(live, "__array__") and live.shape == saved.shape != ()):
        live[:] = saved
    elif type(live).__module__ != "builtins" and getattr(live, "__dict__", None):
        vars(live).update(vars(saved))
    else:
        return saved
    return live
