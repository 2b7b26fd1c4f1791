"""Stands between a loop and one training loader, to know its position and to go back there."""

import collections
import copy
import functools
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data

from trainshed.resuming import loader_workers
from trainshed.resuming.loader_workers import Workers

_END = object()
_WORKER_STATES = ("workers_at_start", "workers_before_last", "workers_now")


class Reader:
    """A position is what it takes to repeat the latest fetch of this pass over the loader.

    `count` is the number of fetches. `start`, `first` and `last` are the generators when the pass
    began, and before its first and its latest fetch: samplers draw at either of the first two.
    """

    def __init__(self, loader: Any) -> None:
        self.is_asleep = False  # a framework may open a loader before the position is known
        self.is_stateful = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")
        self._loader = loader
        self._generators = loader_workers.generators_of(loader)
        self._iterator: Iterator[Any] = iter(())
        self._position: dict[str, Any] = {"count": 0}
        self._to_repeat = 0
        self._repeated: collections.deque[Any] = collections.deque()

    def __len__(self) -> int:
        return len(self._loader)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._loader,)

    def __iter__(self) -> "Reader":
        if self.is_asleep:
            return self
        old = self._position
        if self._to_repeat:
            self._go_back(old)
        elif "seed" in old and self._loader.persistent_workers:
            self._open(self._generators.capture(), old.get("seed"), old["workers_now"])
        else:
            self._open()
        return self

    def __next__(self) -> Any:
        if self.is_asleep:
            raise StopIteration
        batch = self._repeated.popleft() if self._repeated else self._fetch()
        if batch is _END:
            raise StopIteration
        return batch

    def capture(self) -> dict[str, Any]:
        return self.as_saved(self._position, self.generators())

    @property
    def position(self) -> dict[str, Any]:
        """Its values are replaced, and never changed."""
        return self._position

    def generators(self) -> dict[str, Any]:
        return self._generators.capture()

    @staticmethod
    def as_saved(position: dict[str, Any], generators: dict[str, Any]) -> dict[str, Any]:
        return _convert_workers(position, functools.cache(pickle.loads)) | {"now": generators}

    def resume(self, position: dict[str, Any], repeat: int) -> None:
        """The next pass begins with the last `repeat` fetches. With none, it is a new pass."""
        self.is_asleep = False
        self._position = _convert_workers(position, pickle.dumps)
        self._to_repeat = repeat

    def restore_generators(self, position: dict[str, Any]) -> None:
        self._generators.restore(position["now"])

    def close(self) -> None:
        self._iterator = iter(())

    def _open(self, start: Any = None, seed: Any = None, states: Any = None, skip: int = 0) -> None:
        loader = self._loader
        if start:
            self._generators.restore(start)
        self._position = {"count": 0, "start": self._generators.capture()}
        if loader_workers.can_serve(loader) and loader._iterator is None:
            origin = None if seed is None else {"seed": seed, "start": start, "states": states}
            self._iterator = Workers(loader, self._generators, origin, skip)
            self._position["count"] = skip
            if loader.persistent_workers:
                loader._iterator = self._iterator
        else:
            self._iterator = iter(loader)
        if isinstance(workers := self._iterator, Workers):
            self._position |= {name: dict(workers.states) for name in _WORKER_STATES}
            self._position |= {"seed": workers.seed, "start": workers.start}

    def _fetch(self) -> Any:
        position = self._position
        position["last"] = self._generators.capture()
        position.setdefault("first", position["last"])
        position["count"] += 1
        if self.is_stateful:
            position["own"] = copy.deepcopy(self._loader.state_dict())
        batch = next(self._iterator, _END)
        if position["count"] == 1:
            self._generators.find()
        if isinstance(self._iterator, Workers):
            position["workers_before_last"] = position["workers_now"]
            position["workers_now"] = dict(self._iterator.states)
        return batch

    def _go_back(self, old: dict[str, Any]) -> None:
        last = old["count"] - 1
        is_indexed = loader_workers.is_stock(self._loader) and not isinstance(
            self._loader.dataset, data.IterableDataset
        )
        states = old.get("workers_before_last" if is_indexed else "workers_at_start")
        if "own" in old:
            self._loader.load_state_dict(old["own"])
        self._open(old.get("start"), old.get("seed"), states, max(last, 0) if is_indexed else 0)
        if "own" in old:
            self._position["count"] = max(last, 0)
        skips = is_indexed and self._loader.num_workers == 0
        fetched: collections.deque[Any] = collections.deque(maxlen=self._to_repeat)
        for index in range(self._position["count"], last + 1):
            if index in (0, last):
                self._generators.restore(old["last" if index == last else "first"])
            if skips and index < last:
                next(self._iterator._sampler_iter, None)  # type: ignore[attr-defined]
                self._position["count"] += 1
            else:
                fetched.append(self._fetch())
        if last >= 0:
            self._position["first"] = old["first"]
        missing = self._to_repeat - len(fetched)
        self._repeated = collections.deque([fetched[0] if fetched else None] * missing) + fetched
        self._to_repeat = 0


def _convert_workers(position: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """A checkpoint holds no pickle of ours, which `weights_only` could not look into."""
    return position | {
        name: {worker: convert(state) for worker, state in position[name].items()}
        for name in _WORKER_STATES
        if name in position
    }
