"""The random state that a data loader draws on: the global generators, and its parts' own."""

import json
import random
import sys
import types
from typing import Any

from trainshed.resuming import random_state

State = dict[str, Any]

_DEPTH = 6  # from a loader to one of a dataset's transforms
_MOST_ITEMS = 16  # a longer list holds data
_MOST_HOLDERS = 500
_NOT_DATA = ("_iterator", "gradient_state", "trainer")


class Generators:
    def __init__(self, root: object) -> None:
        self._root = root
        self._places: dict[str, tuple[object, str]] = {}
        self._last: tuple[object, State] | None = None
        self.find()

    def find(self) -> None:
        """Again after the first batch, for which some parts make theirs."""
        level: list[tuple[str, Any]] = [("", self._root)]
        seen = {id(self._root)}
        opaque = (type, types.ModuleType, sys.modules["torch"].nn.Module)
        for _ in range(_DEPTH):
            holders, level = level[:_MOST_HOLDERS], []
            for path, holder in holders:
                is_list = isinstance(holder, list | tuple)
                for name, value in enumerate(holder) if is_list else list(vars(holder).items()):
                    if _kind(value):
                        self._places[f"{path}.{name}"] = holder, str(name)
                    elif id(value) in seen or name in _NOT_DATA or isinstance(value, opaque):
                        continue
                    elif _is_short_list(value) or hasattr(value, "__dict__"):
                        seen.add(id(value))
                        level.append((f"{path}.{name}", value))

    def capture(self) -> State:
        """As `random_state.capture`, it returns the same object while nothing is drawn."""
        own = {path: _get(one) for path, one in self._current().items()}
        shared, as_bytes = random_state.capture(), random_state.as_bytes
        key = {
            path: as_bytes(one) if hasattr(one, "data_ptr") else one for path, one in own.items()
        }
        if not (self._last and self._last[0] == key and self._last[1]["global"] is shared):
            self._last = key, {"global": shared, "own": own}
        return self._last[1]

    def restore(self, state: State) -> None:
        random_state.restore(state["global"])
        self.find()
        for path, one in self._current().items():
            if path in state["own"]:
                _set(one, state["own"][path])

    def _current(self) -> dict[str, Any]:
        """A part may replace its generator in every epoch."""
        found = {path: getattr(*place, None) for path, place in self._places.items()}
        return {path: one for path, one in found.items() if _kind(one)}


def _is_short_list(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS


def _kind(value: object) -> str | None:
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if kind is sys.modules["torch"].Generator:
        return "torch"
    if numpy and kind in (numpy.Generator, numpy.RandomState):
        return "numpy" if kind is numpy.Generator else "legacy"
    return "python" if kind is random.Random else None


def _get(one: Any) -> Any:
    if (kind := _kind(one)) in ("torch", "python"):
        return one.get_state() if kind == "torch" else one.getstate()
    state = one.bit_generator.state if kind == "numpy" else one.get_state(legacy=False)
    return json.dumps(state, default=lambda array: array.tolist())


def _set(one: Any, state: Any) -> None:
    match _kind(one):
        case "torch":
            one.set_state(state.cpu())
        case "python":
            one.setstate(state)
        case "numpy":
            one.bit_generator.state = json.loads(state)
        case _:
            one.set_state(json.loads(state))
