"""One loop of a `State`, from its resume to its last save."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import torch

from trainshed.integrations.loop import feeds, figures, leaving, named, rescue, store
from trainshed.integrations.loop.cadence import Cadence
from trainshed.integrations.loop.feeds import Feed
from trainshed.integrations.loop.files import Manifest, Place
from trainshed.integrations.loop.updates import Updates
from trainshed.ipc import control, steps
from trainshed.resuming import buckets, random_state
from trainshed.runtime import failures

T = TypeVar("T")

_NESTED = "another loop of a State has begun within this one"

_last: "Run | None" = None


def close_last() -> None:
    """A loop whose iterator the program still holds does not know that it has been left."""
    if _last:
        _last.close()
        _last.close_rescue()


def _unresumable(name: str) -> Exception:
    return TypeError(
        f"state.{name} has a state_dict during only a part of the loop, so no restart could load"
        " it: name such an object before the loop, or keep a copy of its state_dict() instead"
    )


class Run:
    def __init__(
        self, state: named.Named, checkpoints: store.Store, cadence: Cadence, earlier: "Run | None"
    ) -> None:
        self.place, self.store, self.cadence = Place(), checkpoints, cadence
        self.is_open = self.is_in_epoch = False
        self._named, self._world = state, checkpoints.world
        self._exits = contextlib.ExitStack()
        self._rescue: rescue.Rescue | None = None
        self._pid = os.getpid()
        self._earlier_feeds: list[Feed] = list(earlier._feeds.values()) if earlier else []
        self._feeds: dict[int, Feed] = {}  # by the number of the loop within an epoch
        self._unopened: dict[int, tuple[Any, Any]] = {}  # what the checkpoint has of feeds
        self._positions: dict[int, Any] = {}
        self._parts = 0  # of this epoch, so far
        self._epochs: int | None = None
        self._epoch_random: dict[str, Any] | None = None
        self._reentry: tuple[Manifest, object] | None = None  # until the epoch is where it was
        self._saved: Place | None = None
        self._buckets: dict[str, Any] = {}
        self._stateful: set[str] = set()  # the names that had a `state_dict` at the start
        self._late: set[str] = set()  # those that each epoch's first lines give one
        self._turn = 0  # how often the program has been given control
        self._updates = Updates()
        self._updates_at_turn = self._updates_at_mark = 0
        self.is_in_step = self._is_draining = False
        self._is_clean = True  # no gradients are being accumulated

    def drive(self, items: Iterator[T], total: int | None) -> Iterator[T]:
        """Everything around the items of `steps`, `epochs` or `batches`."""
        has_left = False
        try:
            self._open(total)
            for item in items:
                consumer = leaving.consumer()
                try:
                    yield item
                except GeneratorExit:
                    if not (self.is_open and leaving.is_deliberate(consumer)):
                        self.close()
                        return  # the rescue stays, for the exception that may be on its way
                    has_left = True
                    break
                if not self.is_open:
                    raise RuntimeError(_NESTED)
            if has_left:
                items.close()  # type: ignore[attr-defined]
                self.place.part, self.place.has_left = None, True
            self._check_names()
            if self.place != self._saved:
                self._save()
            self.store.note_end()
            figures.flush()
            self.close_rescue()
        except BaseException as error:
            self.close_rescue(error)
            failure = failures.from_exception(error, self._world.rank, time.time())
            if has_left and failure and self.store.call:  # Python will only print it
                control.start().report(failure)
            raise
        finally:
            self.close()

    def steps(self, count: int) -> Iterator[int]:
        if self._reentry:
            raise self.store.misfit("it is from a loop over batches")
        while not self._is_over(None, count):
            with self._step():
                yield self.place.step
            self._pause(may_save=self.place.step < count)

    def epochs(self, count: int | None, most_steps: int | None = None) -> Iterator[int]:
        self._epochs, place = count, self.place
        while not self._is_over(count, most_steps):
            with self._world.on_device():
                if self._reentry and self._epoch_random:
                    random_state.restore(self._epoch_random)  # the epoch's first lines run again
                self._epoch_random, self._parts, self.is_in_epoch = random_state.capture(), 0, True
            self._take_turn()
            yield place.epoch
            if most_steps is not None and place.part is not None:
                return
            if self._reentry:
                raise self.store.misfit("it is from a loop over batches that this epoch lacks")
            if not self._parts:
                self._count_step()
            self._is_clean |= self._has_stepped
            self.is_in_epoch, place.part, place.epoch = False, None, place.epoch + 1
            self._pause(may_save=place.epoch != count)

    def batches(self, loader: Any, epochs: int | None, most_steps: int | None) -> Iterator[Any]:
        if not self._reentry or self._is_over(epochs, most_steps):
            self._feed(0, loader)  # a later loop may go on with it
        for _ in self.epochs(epochs, most_steps):
            is_fresh, before = not self._reentry, self.place.step
            yield from self._read(loader, most_steps)
            if epochs is None and is_fresh and self.place.step == before:
                raise ValueError("the loader has no batch, so its steps would never be done")

    def part(self, loader: Any) -> Iterator[Any]:
        """A loop within `epochs`."""
        return self._read(loader, None)

    @property
    def logged_step(self) -> int:
        """The one that the program is in, or has just left. A bare epoch is one step."""
        return self.place.step + (
            self.is_open and (self.is_in_step or (self.is_in_epoch and not self._parts))
        )

    def close(self) -> None:
        """It makes no collective."""
        if self.is_open and os.getpid() == self._pid:
            self.is_open = self.is_in_epoch = False
            self._exits.close()

    def close_rescue(self, error: BaseException | None = None) -> None:
        global _last
        if _last is self:
            _last = None  # the program may want the model's memory for another
        closing, self._rescue = self._rescue, None
        if closing:
            closing.close(error)

    def _open(self, total: int | None) -> None:
        global _last
        _last, self.is_open = self, True
        state = self._named
        state.replaced.clear()
        state.assigned.clear()
        self._stateful = state.stateful()
        store.check(state.own(but=state.sharded()))
        if manifest := self.store.choose(state):
            self.place = dataclasses.replace(manifest.place)
            is_within = self.place.part is not None and not self.place.has_left
            self._restore(manifest, is_whole=True, is_strict=not is_within)
            self._reentry = (manifest, state.fingerprint()) if is_within else None
            # A checkpoint of the call's own ends with the job.
            self._saved = manifest.place if self.store.is_lasting else None
        steps.begin(self.place.step, total, self.store.latest)
        self._exits.callback(steps.end)
        self._exits.callback(self.store.settle)
        if self.store.latest:
            steps.note_checkpoint(self.store.latest)
        self.cadence.restart(self.place.step)
        self._exits.enter_context(self._updates.follow())
        if call := self.store.call:
            self._exits.callback(call.end)
            call.begin()
            self._rescue = rescue.start(call, state, self._own_state)

    def _restore(self, manifest: Manifest, is_whole: bool, is_strict: bool) -> None:
        state, is_new_rank = self._named, self._world.rank >= manifest.world_size
        random = self._random()
        own = self.store.read_own(manifest)
        self._late = self._late | own["late"]
        if is_whole:
            self.store.load(state, manifest, is_strict, own["late"])
        self.store.load_own(state, own, is_strict)
        if not self._buckets:
            self._buckets = own["buckets"]
            for name, model in state.replicas().items():
                buckets.restore(model, self._buckets.get(name))
        waiting = own.get("gradients", {}) if manifest.world_size == self._world.size else {}
        for name, optimizer in state.of_type(torch.optim.Optimizer).items():
            optimizer.zero_grad()
            parameters = named.parameters_of(optimizer)
            for one, gradient in zip(parameters, waiting.get(name, ()), strict=False):
                one.grad = gradient
        if not self._reentry:
            self._epoch_random = None if is_new_rank else own["epoch_random"]
            self._unopened = {
                n: (one, own["random"]["feeds"][n]) for n, one in own["feeds"].items()
            }
        # A rank that is new must not draw the same numbers as an old one.
        with self._world.on_device():
            state.restore_random(random if is_new_rank else own["random"]["named"])

    def _feed(self, part: int, loader: Any) -> Feed:
        known = [*self._feeds.values(), *self._earlier_feeds]
        feed = next((one for one in known if one.loader is loader), None)
        feed = self._feeds[part] = feed or Feed(loader, is_replacement=part in self._feeds)
        self._named.fed = [one.loader for one in self._feeds.values()]
        if saved := self._unopened.pop(part, None):
            feed.carry_on(*saved)
        return feed

    def _read(self, loader: Any, most_steps: int | None) -> Iterator[Any]:
        part, place, length = self._parts, self.place, feeds.length(loader)
        self._parts += 1
        if part == 0:
            late = (self._named.assigned & self._named.stateful()) - self._stateful
            if missing := self._late - late:
                raise _unresumable(min(missing))
            self._late = late
        if self._reentry and part != place.part:
            return
        feed, batches = self._enter(part, loader)
        if part == 0 and length and self._epochs and (loop := steps.current()) and not most_steps:
            loop.total = place.step + (self._epochs - place.epoch) * length - feed.count
        try:
            for batch in batches:
                with self._step():
                    yield batch
                if place.part != part or not self.is_open:
                    raise RuntimeError(_NESTED)
                # An epoch's last lines come first, since they may need what only its steps set.
                self._pause(may_save=feed.count != length and place.step != most_steps)
                if place.step == most_steps:
                    return
        except Exception as error:
            self.close_rescue(error)
            raise
        place.part = None

    def _enter(self, part: int, loader: Any) -> tuple[Feed, Iterator[Any]]:
        self.place.part = part
        if not self._reentry:
            feed = self._feed(part, loader)
            return feed, feed.read(self.place.epoch)
        (manifest, fingerprint), (saved, random) = self._reentry, self._unopened.pop(part)
        feed, before = self._feed(part, loader), random_state.capture()
        saved = feeds.resized(saved, loader, manifest.world_size, self._world.size)
        batches = feed.read(self.place.epoch, saved)
        random_state.restore(before)
        # The epoch's first lines have run a second time, so undo them.
        is_untouched = self._world.all(fingerprint == self._named.fingerprint())
        self._restore(manifest, is_whole=not is_untouched, is_strict=True)
        feed.restore_random(random)
        self._reentry = None
        return feed, batches

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        turn = self._take_turn()
        self.is_in_step = True
        try:
            yield
        except GeneratorExit:
            if self._has_stepped and self.is_open and turn == self._turn:
                self._count_step()
            raise
        self._count_step()

    def _count_step(self) -> None:
        self.place.step, self.is_in_step = self.place.step + 1, False
        self._is_clean = self._has_stepped or not self._named.of_type(torch.optim.Optimizer)
        steps.note_step(self.place.step)

    def _take_turn(self) -> int:
        self._turn, self._updates_at_turn = self._turn + 1, self._updates.count
        return self._turn

    @property
    def _has_stepped(self) -> bool:
        return self._updates.count != self._updates_at_turn

    def _is_over(self, epochs: int | None, most_steps: int | None) -> bool:
        limits = (self.place.epoch, epochs), (self.place.step, most_steps)
        return self.place.has_left or any(most is not None and n >= most for n, most in limits)

    def _pause(self, may_save: bool) -> None:
        """Between two steps, or two epochs."""
        self._check_names()
        if not self._is_clean:
            return
        call = self.store.call
        if self._rescue and not self._gradients():
            self._learn_buckets()
            self._rescue.mark(self._updates.count != self._updates_at_mark)
            self._updates_at_mark = self._updates.count
        self._is_draining |= bool(call and call.must_stop())
        if may_save and self.cadence.is_due(self.place.step, self._world):
            self._save()
        if may_save and call and self._is_draining:
            if self.place != self._saved or not call.has_saved(self.place.step):
                self._save(is_drain=True)
            self.close_rescue()
            call.stop()

    def _check_names(self) -> None:
        """A restart can load a `state_dict` only into an object that it has made again."""
        if self._named.assigned:
            self._named.assigned.clear()
            if odd := self._named.stateful() ^ (self._stateful | self._late):
                raise _unresumable(min(odd))

    def _save(self, is_drain: bool = False) -> None:
        self._learn_buckets()
        figures.flush()
        own = self._own_state() | {"gradients": self._gradients()}
        if not self.store.save(self._named, self.place, own, is_drain) and self._rescue:
            self._rescue.give_up("a named module differs among the ranks")
        self._saved = dataclasses.replace(self.place)
        self.cadence.restart(self.place.step)

    def _learn_buckets(self) -> None:
        if not self._buckets and self._updates.count:
            self._buckets = {n: buckets.order(one) for n, one in self._named.replicas().items()}

    def _gradients(self) -> dict[str, list[Any]]:
        return {
            name: [each.grad for each in named.parameters_of(one)]
            for name, one in self._named.of_type(torch.optim.Optimizer).items()
            if self._updates.is_accumulating(one)
        }

    def _random(self) -> dict[str, Any]:
        with self._world.on_device():
            return self._named.random()

    def _own_state(self) -> dict[str, Any]:
        data = self._unopened | {
            n: (one.position(), one.random()) for n, one in self._feeds.items()
        }
        if any(self._positions.get(n) is not data[n][0] for n in data):  # or it is not sent again
            self._positions = {n: data[n][0] for n in data}
        return {
            "place": dataclasses.asdict(self.place),
            "turn": self._turn,
            "late": self._late,
            "random": {"named": self._random(), "feeds": {n: data[n][1] for n in data}},
            "feeds": self._positions,
            "epoch_random": self._epoch_random,
            "buckets": self._buckets,
        }
