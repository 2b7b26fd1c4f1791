"""Puts saved values into the live objects, which the program may know by other names too."""

import collections
import enum
import random
import types
from collections.abc import Iterable
from typing import Any

import torch


def refilled(live: Any, saved: Any, weights: Iterable[Any] = ()) -> Any:
    """`live` if it can take the value. `weights` are restored already, and must stay so."""
    refill = _Refill(weights)
    result = refill.value(live, saved, is_named=True)
    for one in refill.keyed_by_tensors:  # as an optimizer's state is
        items = [(refill.results.get(id(key), key), value) for key, value in one.items()]
        one.clear()
        one.update(items)
    return result


class _Refill:
    def __init__(self, weights: Iterable[Any]) -> None:
        self.results: dict[int, Any] = {}  # by the id of what was saved
        self.keyed_by_tensors: list[Any] = []
        self._filled: dict[int, Any] = {}
        self._memory = set(map(_address, weights))

    def value(self, live: Any, saved: Any, is_named: bool = False) -> Any:
        if id(saved) in self.results:
            return self.results[id(saved)]
        is_tensor = isinstance(live, torch.Tensor) and isinstance(saved, torch.Tensor)
        is_alike = is_tensor or type(live) is type(saved)
        is_fixed = live is saved or isinstance(live, int | float | str | bytes | enum.Enum | type)
        if not is_alike or is_fixed or id(live) in self._filled:  # two may have begun as one
            return saved
        self._filled[id(live)] = self.results[id(saved)] = live
        result = (self._tensor if is_tensor else self._object)(live, saved, is_named)
        self.results[id(saved)] = result
        return result

    def _tensor(self, live: Any, saved: Any, is_named: bool) -> Any:
        if (live.shape, live.dtype) != (saved.shape, saved.dtype) or not live.is_leaf:
            return saved
        if (address := _address(live)) and address in self._memory and not is_named:
            # What began as a view of a weight may since have been replaced by a copy of it.
            is_weight = isinstance(saved, torch.nn.Parameter)
            return live if is_weight and torch.equal(live, saved.to(live.device)) else saved
        if address and 0 in live.stride():  # its elements share their memory
            return saved
        self._memory.add(address)
        return live.copy_(saved)

    def _object(self, live: Any, saved: Any, is_named: bool) -> Any:
        if isinstance(live, dict):
            items = {key: self.value(live.get(key), one) for key, one in saved.items()}
            live.clear()
            live.update(items)
            if any(isinstance(key, torch.Tensor) for key in items):
                self.keyed_by_tensors.append(live)
        elif isinstance(live, set):
            live.clear()
            live.update(saved)
        elif isinstance(live, list | tuple | collections.deque):
            members = [self.value(*pair) for pair in zip(live, saved, strict=False)]
            members += list(saved)[len(members) :]
            if isinstance(live, tuple):
                if list(map(id, live)) == list(map(id, members)):
                    return live
                return getattr(live, "_make", tuple)(members) if _is_simple(live) else saved
            live.clear()
            live.extend(members)
        elif hasattr(live, "__array_interface__") and hasattr(live, "flags"):
            is_alike = (live.shape, live.dtype) == (saved.shape, saved.dtype)
            if not (is_alike and live.flags.writeable):
                return saved
            live[...] = saved
        elif isinstance(live, bytearray) or hasattr(live, "typecode"):
            live[:] = saved
        elif isinstance(live, random.Random):
            live.setstate(saved.getstate())
        elif hasattr(live, "get_state") and hasattr(live, "set_state"):
            live.set_state(saved.get_state())
        elif hasattr(live, "bit_generator"):
            live.bit_generator.state = saved.bit_generator.state
        else:
            return self._attributes(live, saved, is_named)
        return live

    def _attributes(self, live: Any, saved: Any, is_named: bool) -> Any:
        kind: Any = type(live)
        old, new = _attributes_of(live), _attributes_of(saved)
        # Paths and fractions are shared as constants, and some objects hide a part of their state.
        is_constant = kind.__hash__ not in (None, object.__hash__)
        is_open = kind.__reduce__ in (object.__reduce__, types.SimpleNamespace.__reduce__)
        if is_constant and not any(isinstance(one, torch.Tensor) for one in old.values()):
            return saved
        if kind.__module__ == "builtins" or not (old or new) or not (is_open or is_named):
            return saved
        slots = _slots(kind)
        for name, one in new.items():
            if name in slots:
                slots[name].__set__(live, self.value(old.get(name), one))
            else:
                vars(live)[name] = self.value(old.get(name), one)
        return live


def _is_simple(one: tuple[Any, ...]) -> bool:
    return type(one) is tuple or hasattr(one, "_make")


def _slots(kind: type) -> dict[str, Any]:
    members = (vars(one).items() for one in kind.__mro__ if "__slots__" in vars(one))
    return {n: s for one in members for n, s in one if isinstance(s, types.MemberDescriptorType)}


def _attributes_of(one: object) -> dict[str, Any]:
    slots = {name: getattr(one, name) for name in _slots(type(one)) if hasattr(one, name)}
    return slots | dict(getattr(one, "__dict__", {}))


def _address(tensor: Any) -> int:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return int(tensor.data_ptr()) if is_plain else 0
