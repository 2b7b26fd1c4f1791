"""Joins a loop to `resuming.rescue`, although the loop's exceptions never reach its iterator."""

import dataclasses
import functools
import os
import sys
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import torch

from trainshed.integrations.loop import files, named, store
from trainshed.integrations.loop.files import Manifest, Place
from trainshed.integrations.loop.named import Key, Named
from trainshed.ipc import control, steps
from trainshed.resuming import records
from trainshed.resuming.call import Call
from trainshed.resuming.rescue import guard, packing, rewind
from trainshed.resuming.rescue.history import BACKWARD, STEPPED
from trainshed.runtime import attempt_config, exits, failures

EPOCH_ENDED = STEPPED + 1


@dataclasses.dataclass(frozen=True)
class Trail:
    """One named value of one rank, through the marks so far."""

    packed: bytes
    checksum: int = 0  # of every value that it has had
    before: int = 0  # the same, one mark earlier
    changes_late: bool = False  # it has changed between a `backward()` and the end of its step

    def after(self, packed: bytes, stage: int) -> "Trail":
        is_late = self.changes_late or (stage == STEPPED and packed != self.packed)
        return Trail(packed, zlib.crc32(packed, self.checksum), self.checksum, is_late)


def start(call: Call, state: Named, look: Callable[[], dict[str, Any]]) -> "Rescue | None":
    """A collective. `look` gives this rank's own state, apart from what is named."""
    config, world = attempt_config.current(), call.world
    if not (config and config.assignment.rescue_timeout_s) or world.size == 1 or state.sharded():
        return None
    models, optimizers = [*state.replicas().values()], state.of_type(torch.optim.Optimizer)
    held = {id(one) for model in models for one in model.parameters()}
    trained = {id(each) for one in optimizers.values() for each in named.parameters_of(one)}
    if len(models) != 1 or not trained or not trained <= held:
        _warn("the State needs one DistributedDataParallel model, and optimizers of that alone")
    elif "by rank" in store.layout_of(world.gather(state.summaries())).values():
        _warn("a named module differs among the ranks")
    elif guard.is_possible(call, models[0], optimizers.values()):
        return Rescue(call, state, models[0], look)
    return None


class Rescue:
    def __init__(
        self, call: Call, state: Named, model: Any, look: Callable[[], dict[str, Any]]
    ) -> None:
        self._world, self._named, self._look = call.world, state, look
        self._large = self._modules_and_optimizers()
        self._device = next(one for one in model.parameters() if one.requires_grad).device
        replicas, modules = state.replicas(), state.of_type(torch.nn.Module)
        others = torch.nn.ModuleList(modules[name] for name in modules if name not in replicas)
        self._others = rewind.Weights(others, self._device) if others else None
        self._fingerprints: dict[int, Any] = {}
        self._trails: dict[Key, Trail] = {}
        self._steps = self._stage = 0
        self._objection: str | None = None
        self._is_open = True
        optimizers = state.of_type(torch.optim.Optimizer).values()
        self._guard = guard.Guard(call, model, optimizers, self).__enter__()
        self._backward = torch.autograd.backward
        torch.autograd.backward = functools.wraps(self._backward)(
            lambda *a, **k: self._run_backward(*a, **k)
        )
        control.before_last_probe.append(self._at_exit)

    def mark(self, has_stepped: bool) -> None:
        if has_stepped or self._stage == STEPPED:
            self._stage = STEPPED if has_stepped else EPOCH_ENDED
            self._guard.mark(self._stage)

    def give_up(self, why: str) -> None:
        self._objection = why

    def close(self, error: BaseException | None = None) -> None:
        """If `error` says that a peer has gone, the rescue is over when this returns."""
        if self._is_open:
            self._is_open = False
            torch.autograd.backward = self._backward
            # A new list, since this may be called from the old one.
            hooks = [one for one in control.before_last_probe if one != self._at_exit]
            control.before_last_probe = hooks
            self._guard.__exit__(None, error, None)

    def _run_backward(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._backward(*args, **kwargs)
        except RuntimeError as error:
            if (failure := failures.from_exception(error, 0, 0)) and failure.collateral:
                self.close(error)
            raise

    def _at_exit(self) -> None:
        """The exception came from elsewhere. The marks hold, whatever has run since."""
        self.close(sys.exc_info()[1] or exits.error())

    def _modules_and_optimizers(self) -> dict[str, Any]:
        return self._named.of_type(torch.nn.Module | torch.optim.Optimizer)

    # The guard calls the rest.

    def own_state(self, stage: int) -> dict[str, Any]:
        if self._objection or self._modules_and_optimizers() != self._large:
            raise ValueError(self._objection or "the loop has named another module or optimizer")
        size, trails = 0, {}
        for key, value in self._named.own().items():
            held = named.tensors(value)
            if size + sum(one.nbytes for one in held) <= files.MOST_SMALL_BYTES:
                package = packing.Package(value)
                if any(one.is_cuda for one in held):
                    torch.cuda.current_stream().synchronize()
                size += len(packed := package.finish())
                if size <= files.MOST_SMALL_BYTES:
                    trails[key] = self._trails.get(key, Trail(b"")).after(packed, stage)
                    continue
            raise ValueError(f"with state.{key[1]}, it is over 1 MiB")
        self._trails = trails
        self._steps += stage == STEPPED
        if stage != BACKWARD and self._others:
            self._fingerprints[stage] = self._others.fingerprint()
        return self._look() | {"named": trails, "stage": (stage, self._steps)}

    def holders(self) -> Iterable[object]:
        return ()  # each mark has a copy

    def write(self, directory: str, stage: int, ranks: list[dict[str, Any]]) -> tuple[str, int]:
        mine = ranks[self._world.rank]
        if self._others and not self._others.are_as(self._fingerprints[stage]):
            raise ValueError("the program has changed a named module since that step")
        place = Place(**mine["place"])
        path = os.path.join(directory, f"step-{place.step}")
        os.makedirs(path)
        packed = []
        for rank, own in enumerate(ranks):
            values = _completed(rank, own, mine)
            unpacked = {key: packing.unpack(one, self._device) for key, one in values.items()}
            packed.append(
                files.pack_own(path, rank, own | {"named": unpacked, "buckets": mine["buckets"]})
            )
        files.write_own(path, packed)
        whole = self._named.whole()
        for name, one in whole.items():
            files.write_item(path, name, 0, one.state_dict())
        layout, listed = dict.fromkeys(whole, "alike"), records.list_files(path)
        files.commit(
            path, Manifest(place=place, world_size=len(ranks), layout=layout, files=listed)
        )
        return path, place.step


def _completed(rank: int, own: dict[str, Any], mine: dict[str, Any]) -> dict[Key, bytes]:
    """A rank's named values at the end of the step, even if it has died after `backward()`."""
    values = {key: trail.packed for key, trail in own["named"].items()}
    stage, steps_seen = own["stage"]
    if stage == mine["stage"][0]:
        return values
    if mine["stage"][0] != STEPPED or own["turn"] != mine["turn"] or not steps_seen:
        raise ValueError(f"too little is known of how rank {rank} would have ended that step")
    for key in own["named"].keys() | mine["named"].keys():
        theirs, ours = own["named"].get(key), mine["named"].get(key)
        if theirs and ours and theirs.checksum == ours.before:  # they have always been alike
            values[key] = ours.packed
        elif any(one and one.changes_late for one in (theirs, ours)):
            raise ValueError(f"only rank {rank} knew its state.{key[1]} at the end of that step")
    return values


def _warn(why: str) -> None:
    steps.warn(f"no step is saved after a failure, because {why}")
