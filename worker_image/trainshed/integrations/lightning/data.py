"""The position of a Trainer's loaders within an epoch, which Lightning does not restore."""

import contextlib
from collections.abc import Callable
from typing import Any

from trainshed.integrations.lightning import places
from trainshed.resuming import random_state
from trainshed.resuming.reader import Reader


class Data:
    def __init__(self, pl: Any, trainer: Any) -> None:
        self.is_asleep = False
        self._pl = pl
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._validation = trainer.fit_loop.epoch_loop.val_loop
        self._combined: Any = None
        self._readers: list[Reader] = []
        self._generators: list[dict[str, Any]] = []
        self._made_with: dict[str, Any] | None = None  # the generators, if loaders are made anew

    def set_up(self, proceed: Callable[[], None]) -> None:
        before = self._loop._combined_loader
        state = random_state.capture() if self._trainer.reload_dataloaders_every_n_epochs else None
        proceed()
        if self._loop._combined_loader is not before:
            self._made_with = state

    def iterate(self, proceed: Callable[[], Any]) -> Any:
        combined = self._loop._combined_loader
        if combined is not self._combined:
            self.close()
            self._combined, self._readers = combined, list(map(Reader, combined.flattened))
        for reader in self._readers:
            reader.is_asleep = self.is_asleep
        with places.replaced(combined, _flattened=self._readers):
            return proceed()

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def capture(self) -> dict[str, Any]:
        return self._counts() | {"readers": [reader.capture() for reader in self._readers]}

    def generators(self) -> list[dict[str, Any]]:
        """The same list while nothing is drawn."""
        now = [reader.generators() for reader in self._readers]
        if list(map(id, now)) != list(map(id, self._generators)):
            self._generators = now
        return self._generators

    def parts(self) -> dict[str, Any]:
        """With `generators`, all of `capture`, in parts of which few change in a step."""
        positions = [reader.position for reader in self._readers]
        return {"data": self._counts(), "readers": [list(one) for one in positions]} | {
            f"reader {number} {name}": value
            for number, position in enumerate(positions)
            for name, value in position.items()
        }

    @staticmethod
    def from_parts(parts: dict[str, Any], generators: list[dict[str, Any]]) -> dict[str, Any]:
        positions = [
            {name: parts[f"reader {number} {name}"] for name in names}
            for number, names in enumerate(parts["readers"])
        ]
        return {**parts["data"], "readers": list(map(Reader.as_saved, positions, generators))}

    def _counts(self) -> dict[str, Any]:
        fetcher, validating = self._loop._data_fetcher, self._validation._combined_loader
        loaders = validating.flattened if validating is not None else []
        return {
            "batches": self._loop.max_batches,
            "fetched": fetcher.fetched,
            "done": fetcher.done,
            "cycled": getattr(self._combined._iterator, "_consumed", None),
            "made_with": self._made_with,
            "made_in": self._loop._last_train_dl_reload_epoch,
            "validation_made_in": self._validation._last_val_dl_reload_epoch,
            "validation_workers": [getattr(one, "_iterator", None) is not None for one in loaders],
        }

    def prepare(self, saved: dict[str, Any], old_size: int) -> None:
        """Make the loaders, and open none."""
        loop, trainer = self._loop, self._trainer
        if saved["made_with"]:
            random_state.restore(saved["made_with"])
            loop._combined_loader = None
        loop.setup_data()
        loop._last_train_dl_reload_epoch = saved["made_in"]
        if saved["validation_workers"]:
            trainer.validating = True
            self._validation.setup_data()
            trainer.training = True
            self._validation._last_val_dl_reload_epoch = saved["validation_made_in"]
        if old_size != trainer.world_size:
            self._resize(saved, old_size)

    def go_back(self, saved: dict[str, Any], is_needed: bool) -> Any:
        """Put the loaders where they were, and return the batch that was trained on last."""
        self.is_asleep = False
        if (validating := self._validation._combined_loader) is not None:
            for loader, has_run in zip(
                validating.flattened, saved["validation_workers"], strict=False
            ):
                if has_run:
                    iter(loader)  # persistent workers draw their seed when they start
        fetcher = self._loop._data_fetcher
        # Lightning keeps one batch ahead in a loader that has no length.
        is_ahead = fetcher.length is None and hasattr(fetcher, "batches")
        is_needed |= any(reader.is_stateful for reader in self._readers)
        for reader, position in zip(self._readers, saved["readers"], strict=False):
            reader.resume(position, (1 + is_ahead) * is_needed)
        batch = None
        if is_needed:
            iter(fetcher)
            if saved["cycled"]:
                self._combined._iterator._consumed = saved["cycled"]
            with contextlib.suppress(StopIteration):
                batch = next(fetcher if is_ahead else fetcher.iterator)[0]
            fetcher.fetched = self._combined._iterator._idx = saved["fetched"]
            fetcher.done = saved["done"]
        return batch

    def set_epoch(self) -> None:
        for loader in self._combined.flattened:
            self._pl.loops.fit_loop._set_sampler_epoch(loader, self._trainer.current_epoch)

    def restore_generators(self, saved: dict[str, Any]) -> None:
        for reader, position in zip(self._readers, saved["readers"], strict=False):
            reader.restore_generators(position)

    def _resize(self, saved: dict[str, Any], old_size: int) -> None:
        """The ranks share one order of the samples, so the epoch goes on from the same sample."""
        progress, batches = self._loop.epoch_loop.batch_progress, self._loop.max_batches
        if batches == saved["batches"] != float("inf"):
            return
        old, size = progress.current.ready, self._trainer.world_size
        if old >= saved["batches"] or progress.is_last_batch:
            new = old if batches == float("inf") else batches
        else:
            new = min(old * old_size // size, batches - 1)
            new -= new % self._trainer.accumulate_grad_batches
        for name, count in vars(progress.current).items():
            setattr(progress.current, name, count + new - old)
        for position in saved["readers"]:
            count = position["count"]
            position["count"] = count + new - old if count >= old else count * old_size // size
        saved["fetched"] += new - old
