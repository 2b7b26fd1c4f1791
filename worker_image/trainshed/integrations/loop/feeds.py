"""One loader of a loop, through its epochs."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

from trainshed.resuming import loader_workers, random_state
from trainshed.resuming.reader import Reader
from trainshed.resuming.rescue import packing


def length(loader: Any) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError):
        return len(loader)
    return None


class Feed:
    def __init__(self, loader: Any, is_replacement: bool) -> None:
        self.loader = loader
        self.count = 0  # of this epoch's batches
        self._readings = 0
        self._reader = Reader(loader)
        self._generators = loader_workers.generators_of(loader)
        # A loader that is made anew in each epoch takes nothing over from the one before.
        made_with = zlib.crc32(packing.Package(self.random()).finish())
        self._origin = None if is_replacement else made_with
        self._position: dict[str, Any] | None = None

    def read(self, epoch: int, saved: dict[str, Any] | None = None) -> Iterator[Any]:
        """An epoch's batches. With `saved`, it is at once put behind the one that was last."""
        batcher = getattr(self.loader, "batch_sampler", None)
        parts = [getattr(self.loader, name, None) for name in ("sampler", "dataset")]
        for part in (self.loader, *parts, batcher, getattr(batcher, "sampler", None)):
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)  # type: ignore[union-attr]
        self.count, self._position = saved["reader"]["count"] if saved else 0, None
        if saved:
            self._origin = saved["origin"]
            self._reader.resume(saved["reader"], min(self.count, 1))
        iter(self._reader)
        if self.count:
            next(self._reader, None)
        self._readings += 1
        return self._rest(self._readings)

    def carry_on(self, saved: dict[str, Any], random: dict[str, Any]) -> None:
        """Between two epochs."""
        if self._origin is not None and self._origin == saved["origin"]:
            self._reader.resume(saved["reader"], 0)
            self._position = None
            self.restore_random(random)

    def position(self) -> dict[str, Any]:
        """The same object until the next batch."""
        if not self._position:
            reader = self._reader.capture()
            del reader["now"]
            self._position = {"reader": reader, "origin": self._origin}
            self._position["length"] = length(self.loader)
        return self._position

    def random(self) -> dict[str, Any]:
        return self._generators.capture()["own"]  # type: ignore[no-any-return]

    def restore_random(self, own: dict[str, Any]) -> None:
        self._generators.restore({"global": random_state.capture(), "own": own})

    def _rest(self, reading: int) -> Iterator[Any]:
        end = object()
        try:
            while (batch := next(self._reader, end)) is not end:
                self.count, self._position = self.count + 1, None
                if self.count == 1:
                    self._generators.find()
                yield batch
        finally:
            if reading == self._readings:  # after a `break`, it may be collected at any time
                self._position = None
                self._reader.close()


def resized(saved: dict[str, Any], loader: Any, old_size: int, size: int) -> dict[str, Any]:
    """The ranks share one order of the samples, so the epoch goes on from the same sample."""
    count, batches = saved["reader"]["count"], length(loader)
    if old_size == size or (batches is not None and batches == saved["length"]):
        return saved
    count = batches if batches and count == saved["length"] else count * old_size // size
    return saved | {"reader": saved["reader"] | {"count": min(count, batches or count)}}
