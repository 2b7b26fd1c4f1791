"""Where a call stands in its data, and how a new process gets back there.

Transformers skips batches with a second loader, and restores the random state after the next fetch.
That loses the shuffle of some samplers, and what transforms and collators draw, the more so since
Accelerate fetches one batch ahead. Here the epoch's own iterator does again what it did: it starts
from the random state of the epoch's start, and repeats the last fetch from the state before that.
"""

import dataclasses
import hashlib
import io
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from trainshed.integrations.transformers.scope import Scope
from trainshed.resuming.generators import Generators, State


@dataclasses.dataclass(kw_only=True)
class Position:
    epoch: int = 0
    batches: int = 0  # that this rank has trained on in the epoch
    last_fetch: int = 0  # how many of them the last step took
    at_epoch: State | None = None
    at_fetch: State | None = None


class Skipping:
    """Made before the epoch's iterator, which `finish` then takes to the position."""

    def __init__(self, loader: Any, position: Position, generators: Generators) -> None:
        self._position, self._generators = position, generators
        self._scope, self._left = Scope(), position.batches
        base = torch_loader(loader)
        # One batch is always fetched, since the iterator shuffles only then.
        count = position.batches - position.last_fetch - 1
        if count > 0 and _has_indexes(loader) and not self._workers_draw(base):
            name = "sampler" if base.batch_sampler is None else "batch_sampler"
            skipping = _SkipOnce(getattr(base, name), count)
            self._scope.set(base, **{name: skipping})
            if base._iterator is not None:  # of persistent workers
                self._scope.set(base._iterator, _index_sampler=skipping)
            self._left -= count

    def finish(self, iterator: Iterator[Any]) -> None:
        position = self._position
        with self._scope:
            _discard(iterator, self._left - position.last_fetch)
        if position.at_fetch:
            self._generators.restore(position.at_fetch)
        _discard(iterator, position.last_fetch)

    def _workers_draw(self, base: Any) -> bool:
        """A loader's worker that does gets its random state back only by making every batch again.

        A worker makes the test, since the dataset may open files that must not be shared.
        """
        if not base.num_workers:
            return False
        state = self._generators.capture()
        try:
            probe = torch.utils.data.DataLoader(
                base.dataset,
                batch_sampler=[next(iter(base.batch_sampler))] * 2,
                collate_fn=_Fingerprint(base.collate_fn),
                num_workers=1,
                worker_init_fn=base.worker_init_fn,
                multiprocessing_context=base.multiprocessing_context,
            )
            return len(set(probe)) > 1
        except Exception:  # the slow way is always right
            return True
        finally:
            self._generators.restore(state)


def torch_loader(loader: Any) -> Any:
    return getattr(loader, "base_dataloader", loader)


def start_persistent_workers(loader: Any) -> None:
    """Their seed is drawn from the global generator, but only in a loader's first epoch."""
    if getattr(base := torch_loader(loader), "persistent_workers", False):
        iter(base)


def _has_indexes(loader: Any) -> bool:
    base = torch_loader(loader)
    return (
        type(base) is torch.utils.data.DataLoader
        and type(loader).__name__ in ("DataLoader", "DataLoaderShard")
        and not isinstance(base.dataset, torch.utils.data.IterableDataset)
    )


def _discard(iterator: Iterator[Any], count: int) -> None:
    for _ in itertools.islice(iterator, count):
        pass


class _SkipOnce:
    """Persistent workers keep their sampler for later epochs."""

    def __init__(self, sampler: Any, count: int) -> None:
        self._sampler, self._count = sampler, count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._rest(iter(self._sampler))

    def _rest(self, indexes: Iterator[Any]) -> Iterator[Any]:
        count, self._count = self._count, 0
        yield from itertools.islice(indexes, count, None)


class _Fingerprint:
    def __init__(self, collate: Any) -> None:
        self.collate = collate

    def __call__(self, items: Any) -> str:
        batch, buffer = self.collate(items), io.BytesIO()
        torch.save(
            (batch, Generators([self, torch.utils.data.get_worker_info()]).capture()), buffer
        )
        return hashlib.sha256(buffer.getvalue()).hexdigest()
