"""Follows the steps of one training call, and saves the last one if the attempt fails.

A survivor raises under gloo, and stands in some later call under NCCL. Either way it is in the next
step, and has not let its optimizer begin that. So a thread takes it back to a mark, and saves.
"""

import contextlib
import dataclasses
import functools
import queue
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, Protocol

import torch

from trainshed import errors
from trainshed.ipc import channel, steps
from trainshed.ipc.packets import Kind
from trainshed.resuming import rescues
from trainshed.resuming.call import Call
from trainshed.resuming.rescue import history, packing, rewind, step_hooks
from trainshed.resuming.rescue.history import BACKWARD, STEPPED, Key
from trainshed.resuming.rescue.ring import Ring
from trainshed.runtime import attempt_config, background, failures

_STILL_S = 0.3  # a main thread that stays in one call for so long is taken to be blocked
_SETTLE_S = 10.0  # for one that keeps moving to come to a mark
_GATHER_S = 3.0  # for the other ranks to hand over what they hold
_QUEUED_S = 2.0
_POLL_S = 0.005


class Loop(Protocol):
    """What an adapter adds. Stages above `STEPPED` are its own, and rise within a step."""

    def own_state(self, stage: int) -> dict[str, Any]:
        """What only this rank knows, with its generators as "random".

        A part that is left out, or is the very object that it was, counts as unchanged.
        """

    def holders(self) -> Iterable[object]:
        """The objects whose attributes are saved, and may change before the next optimizer step."""

    def write(self, directory: str, stage: int, ranks: list[dict[str, Any]]) -> tuple[str, int]:
        """Save a whole checkpoint with no collective, and return its path and its step."""


@dataclasses.dataclass(frozen=True)
class _Mark:
    attributes: rewind.Attributes
    fingerprint: tuple[object, torch.Tensor]
    event: Any  # on a GPU, which may never get to it


class _UnsavedError(Exception):
    """Its text follows "the last step is not saved, because "."""


def is_possible(call: Call, model: Any, optimizers: Iterable[Any]) -> bool:
    """Whether every rank holds the whole model, and the optimizers' whole state."""
    config, model = attempt_config.current(), _uncompiled(model)
    return (
        bool(config and config.assignment.rescue_timeout_s and call.is_kept)
        and isinstance(model, torch.nn.parallel.DistributedDataParallel)
        and 1 < model.process_group.size() == call.world.size
        and not model.parameters_to_ignore
        and not any(hasattr(one, "consolidate_state_dict") for one in optimizers)
        and not any(hasattr(one, "device_mesh") for one in model.parameters())
        and model.device_type in ("cpu", "cuda")
    )


def _uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


class Guard:
    """Making one is a collective. It lasts for a `with` block."""

    def __init__(self, call: Call, model: Any, optimizers: Iterable[Any], loop: Loop) -> None:
        self._call, self._loop = call, loop
        self._model, self._optimizers = _uncompiled(model), [*optimizers]
        self._device = next(one for one in model.parameters() if one.requires_grad).device
        self._stream: Any = None  # the one that trains, on a GPU
        self._main_thread = threading.get_ident()
        self._serial = self._passes = 0
        self._marks: dict[Key, _Mark] = {}
        self._published: dict[str, Any] = {}
        self._outbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._is_on, self._has_learnt = True, False
        self._lock = threading.RLock()
        self._has_begun = self._is_rewound = self._is_saver = False
        self._parked, self._elected, self._over = (threading.Event() for _ in range(3))
        self._exits = contextlib.ExitStack()
        self._ring = Ring(call.world, self._answer_election, self._over)
        with self._or_giving_up():
            self._weights = rewind.Weights(self._model, self._device)
            self._buffers = rewind.Buffers(self._model)

    def __enter__(self) -> "Guard":
        self._exits.callback(self._ring.close)
        try:
            self._ring.connect()
        except ConnectionRefusedError:
            pass  # that rank has ended its call already
        except OSError as error:
            steps.warn(f"a rank cannot reach another, so no step is saved after a failure: {error}")
        self._exits.enter_context(step_hooks.installed(self._before_backward, self._before_update))
        if self._device.type == "cuda":
            background.start_with_signals_blocked(self._send_when_copied)
            self._exits.callback(self._outbox.put, None)
        channel.handlers[Kind.RESCUE] = lambda _: self._begin()
        self._exits.callback(self._let_go)
        if self._is_on:
            channel.send(Kind.RESCUE, {"stage": "ready"})
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        failure = error and failures.from_exception(error, 0, 0)
        if failure and failure.collateral:
            self._begin()
        elif error and self._is_on:  # the program may well catch it
            self._ring.publish_raising()
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_on = False
        if self._has_begun:
            self._parked.set()
            self._over.wait()
        else:
            self._exits.close()

    def mark(self, stage: int) -> None:
        """Training could go on from here. `STEPPED` comes once in each step, and first."""
        if self._is_on and (self._serial or stage == STEPPED):  # or it could rescue a rescue anew
            with self._or_giving_up():
                self._mark(stage)
        self._park_if_begun()

    def spoil(self) -> None:
        """What comes next cannot be undone, so no mark so far is of any use."""
        with self._lock:
            if not self._has_begun:
                self._marks = {}
                return
        self._park()

    def _mark(self, stage: int) -> None:
        self._serial += stage == STEPPED
        holders = [group for one in self._optimizers for group in one.param_groups]
        attributes = rewind.Attributes([*holders, *self._optimizers, *self._loop.holders()])
        mark = _Mark(attributes, self._weights.fingerprint(), self._record_event())
        if not self._is_rewound:
            self._publish((self._serial, stage))
        self._passes = 0
        with self._lock:
            if not self._is_rewound:
                earlier = {} if stage == STEPPED else self._marks
                self._marks = earlier | {(self._serial, stage): mark}

    def _before_backward(self) -> None:
        self._park_if_begun()
        if self._is_on and not self._is_capturing():
            with self._or_giving_up():
                if not self._has_learnt and self._buffers.learn() > rewind.MOST_BUFFER_BYTES:
                    raise _UnsavedError("the model changes over 16 MiB of buffers in each step")
                self._has_learnt, self._passes = True, self._passes + 1
                self._publish((self._serial + 1, BACKWARD))

    def _before_update(self) -> None:
        if self._device.type == "cuda" and self._is_on and not self._is_capturing():
            # Or the optimizer's counters would run ahead of gradients that may never come.
            torch.cuda.current_stream(self._device).synchronize()
            backend = self._model.process_group._get_backend(self._device)
            if int(getattr(backend, "get_error", int)()):  # an abort ends the wait, with no sum
                self._begin()
        self.spoil()

    def _is_capturing(self) -> bool:
        return self._device.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())

    def _record_event(self) -> Any:
        if self._device.type == "cuda":
            self._stream = torch.cuda.current_stream(self._device)
        return self._stream and self._stream.record_event()

    def _publish(self, key: Key) -> None:
        parts = self._loop.own_state(key[1])
        if key[1] == BACKWARD:
            parts["passes"] = self._passes
        if self._call.world.rank == 0:
            parts["buffers"] = self._buffers.capture()
        packages = {
            name: packing.Package(part)
            for name, part in parts.items()
            if part is not self._published.get(name, self)
        }
        self._published |= parts
        event = self._record_event()

        def send() -> None:
            if event:
                event.synchronize()
            self._ring.publish(key, {name: one.finish() for name, one in packages.items()})

        return self._outbox.put(send) if event else send()

    def _send_when_copied(self) -> None:
        while send := self._outbox.get():
            send()

    @contextlib.contextmanager
    def _or_giving_up(self) -> Iterator[None]:
        """The program has not asked for any of this, and must not fail of it."""
        try:
            yield
        except Exception as error:
            self._is_on, self._marks = False, {}
            channel.send(Kind.RESCUE, {"stage": "over"})
            steps.warn(f"no step is saved after a failure, because {_explain(error)}")

    def _let_go(self) -> None:
        """Of the model too, whose memory the next call may need before a collection."""
        channel.handlers.pop(Kind.RESCUE, None)
        channel.send(Kind.RESCUE, {"stage": "over"})
        for name in ("_model", "_optimizers", "_loop", "_weights", "_buffers", "_published"):
            vars(self).pop(name, None)
        self._marks = {}

    def _park_if_begun(self) -> None:
        if self._has_begun:
            self._park()

    def _park(self) -> NoReturn:
        self._parked.set()
        self._over.wait()
        raise errors.PeerLostError("the attempt has ended")

    # The rest runs in other threads.

    def _begin(self) -> None:
        with self._lock:
            if self._is_on and not self._has_begun:
                self._has_begun = True
                channel.send(Kind.RESCUE, {"stage": "begun"})
                background.start(self._run)

    def _answer_election(self) -> bool:
        self._begin()
        return self._has_begun and self._elected.wait() and self._is_saver

    def _run(self) -> None:
        began, outcome = time.monotonic(), None
        try:
            with torch.no_grad(), self._beside_the_blocked_stream():
                if (saver := self._ring.elect(self._can_save, self._elected.set)) is None:
                    raise _UnsavedError("no rank has the weights as a completed step left them")
                self._is_saver = saver == self._call.world.rank
                self._elected.set()
                if self._is_saver:
                    step = self._save()
                    outcome = f"rank {saver} has saved step {step} after the failure"
                    outcome += f", in {time.monotonic() - began:.1f} s"
        except Exception as error:
            if self._serial:
                outcome = f"the last step is not saved, because {_explain(error)}"
        finally:
            self._elected.set()
            channel.send(Kind.RESCUE, {"stage": "over", "outcome": outcome})
            self._over.set()

    def _beside_the_blocked_stream(self) -> contextlib.AbstractContextManager[Any]:
        if self._device.type != "cuda":
            return contextlib.nullcontext()
        torch.cuda.set_device(self._device)
        return torch.cuda.stream(torch.cuda.Stream(self._device))  # type: ignore[no-any-return]

    def _can_save(self) -> bool:
        return self._settle() is not None and bool(self._possible())

    def _settle(self) -> object | None:
        """Wait until the main thread rests, and return where. None if it does not."""
        deadline, place, since = time.monotonic() + _SETTLE_S, None, 0.0
        while not self._parked.wait(_POLL_S if place else 0):
            if (now := self._place()) != place:
                place, since = now, time.monotonic()
            if self._marks and time.monotonic() > since + _STILL_S:
                return place
            if time.monotonic() > deadline or (not self._serial and place):
                return None
        return self._parked

    def _place(self) -> object:
        if self._parked.is_set():
            return self._parked
        frame = sys._current_frames()[self._main_thread]
        return frame, frame.f_lasti

    def _possible(self) -> list[Key]:
        # Kernels may be queued. Once they have run, or stand behind a collective, nothing changes.
        deadline = time.monotonic() + _QUEUED_S
        while self._stream and not self._stream.query() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return self._intact()

    def _intact(self) -> list[Key]:
        return [
            key
            for key, mark in self._marks.items()
            if (not mark.event or mark.event.query()) and self._weights.are_as(mark.fingerprint)
        ]

    def _save(self) -> int:
        """A main thread that only seemed blocked goes on to its next mark, and spoils a save."""
        config, call = attempt_config.current(), self._call
        assert config
        while (place := self._settle()) is not None:
            with self._lock:
                self._is_rewound = True
            directory = rescues.new_directory(call.own_path(""), config.attempt, call.world.rank)
            try:
                path, step = self._write(directory)
                if self._place() == place:
                    rescues.commit(directory, path, step, call.shape)
                    return step
            except Exception:
                shutil.rmtree(directory, ignore_errors=True)
                if self._place() == place:
                    raise
        raise _UnsavedError("the program does not come to rest")

    def _write(self, directory: str) -> tuple[str, int]:
        key, histories = self._choose()
        unpack = functools.cache(functools.partial(packing.unpack, device=self._device))
        parts = [one.marks[one.reached(key) or key] for one in histories]
        ranks = [{name: unpack(part) for name, part in own.items()} for own in parts]
        self._marks[key].attributes.restore()
        if not self._buffers.restore(ranks[0]["buffers"]):
            raise _UnsavedError("a large buffer of the model has changed")
        if not self._weights.are_finite(self._optimizers):
            raise _UnsavedError("the weights or the optimizer's state are not finite")
        with step_hooks.as_lone_rank_zero():
            written = self._loop.write(directory, key[1], ranks)
        if key not in self._intact() or not self._buffers.are_as(ranks[0]["buffers"]):
            raise _UnsavedError("the model has changed during the save")
        return written

    def _choose(self) -> tuple[Key, list[history.History]]:
        deadline, possible = time.monotonic() + _GATHER_S, self._possible()
        if not possible:
            raise _UnsavedError("the program has changed the weights since that step")
        while True:
            known, world = dict(self._ring.histories), self._call.world
            if missing := [rank for rank in range(world.size) if rank not in known]:
                why = f"rank {missing[0]} is gone, and so is the rank that kept its random state"
            else:
                histories = [known[rank] for rank in range(world.size)]
                if key := history.choose(possible, known[world.rank], histories):
                    return key, histories
                why = "a rank's random state at the end of that step is not known"
            if time.monotonic() > deadline:
                raise _UnsavedError(why)
            time.sleep(_POLL_S)


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, _UnsavedError) else f"of {failures.headline(error)}"
