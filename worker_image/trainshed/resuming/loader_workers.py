"""A DataLoader's worker processes, which can start in the middle of an epoch.

Each batch brings the state of its worker's generators along. With those, random transforms go on
as they would have, and the batches before need not be loaded again.
"""

import copy
import functools
import pickle
from collections.abc import Callable
from typing import Any

from torch.utils import data

from trainshed.resuming import hooks
from trainshed.resuming.generators import Generators

_Base: Any = data.dataloader._MultiProcessingDataLoaderIter


def generators_of(owner: object) -> Generators:
    return Generators(owner if hasattr(owner, "__dict__") else ())


def is_stock(loader: Any) -> bool:
    """Whether it is torch's code that iterates over it."""
    return isinstance(loader, data.DataLoader) and all(
        getattr(type(loader), name) is getattr(data.DataLoader, name)
        for name in ("__iter__", "_get_iterator")
    )


def can_serve(loader: Any) -> bool:
    return (
        is_stock(loader)
        and loader.num_workers > 0
        and hooks.fit(
            "torch",
            _Base,
            "_next_index",
            "_process_data(data)",
            "_reset(loader, first_iter)",
            otherwise="a resume loads the epoch's earlier batches again",
        )
    )


class Workers(_Base):  # type: ignore[misc]
    def __init__(
        self, loader: Any, generators: Generators, origin: dict[str, Any] | None, skip: int
    ) -> None:
        """`origin` has the `seed`, the `start` and the `states` to go on from."""
        self._generators = generators
        self._origin = origin
        self._skip = skip
        self.states: dict[int, bytes] = dict(origin["states"]) if origin else {}
        view = copy.copy(loader)
        view.collate_fn = _Collate(loader.collate_fn)
        view.worker_init_fn = functools.partial(_start, loader.worker_init_fn, self.states)
        loader.check_worker_number_rationality()
        super().__init__(view)

    @property
    def _base_seed(self) -> int:
        return self.seed

    @_base_seed.setter
    def _base_seed(self, drawn: int) -> None:
        self.seed: int = self._origin["seed"] if self._origin else drawn

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if (
            first_iter and self._origin
        ):  # persistent workers drew their seed in the first epoch only
            self._generators.restore(self._origin["start"])
        self.start = self._generators.capture()
        super()._reset(loader, first_iter)

    def _next_index(self) -> Any:
        skip, self._skip = self._skip, 0
        for _ in range(skip):
            super()._next_index()
            next(self._worker_queue_idx_cycle)
        return super()._next_index()

    def _process_data(self, *args: Any) -> Any:
        sent = super()._process_data(*args)
        self.states[sent["worker"]] = sent["state"]
        return sent["batch"]


class _Collate:
    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate
        self._generators: Generators | None = None

    def __call__(self, samples: Any) -> dict[str, Any]:
        batch, worker = self._collate(samples), data.get_worker_info()
        self._generators = self._generators or generators_of(worker.dataset)
        # As bytes, since a tensor would take a segment of shared memory.
        state = pickle.dumps(self._generators.capture())
        return {"batch": batch, "worker": worker.id, "state": state}


def _start(initialize: Callable[[int], None] | None, states: dict[int, bytes], worker: int) -> None:
    if initialize:
        initialize(worker)
    if worker in states:
        generators_of(data.get_worker_info().dataset).restore(pickle.loads(states[worker]))
