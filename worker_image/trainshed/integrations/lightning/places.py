"""Where in Lightning's loops a checkpoint is saved, and so what is left to do after it."""

import collections
import contextlib
import dataclasses
import inspect
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any

import torch

# A call can be taken up again within these hooks,
BATCH_END = "on_train_batch_end"
VALIDATION_END = "on_validation_end"
EPOCH_END = "on_train_epoch_end"
HOOKS = (BATCH_END, VALIDATION_END, EPOCH_END)
# and at these points.
BEFORE_VALIDATION = "before validation"
BETWEEN_BATCHES = "between batches"
BETWEEN_EPOCHS = "between epochs"
END = "end"
ELSEWHERE = "elsewhere"  # only Lightning's own resume is left

_LIBRARIES = ("lightning.", "pytorch_lightning.")
_PATIENCE_S = 5.0

_meetings: collections.Counter[str] = collections.Counter()
_shared_sites: set[str] = set()
_lone_sites: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Place:
    name: str
    saver: Any = None  # the callback or the module whose hook saves
    outputs: Any = None  # of the training step


def find(pl: Any, trainer: Any) -> Place:
    """The stack says so, at no cost to the steps that save nothing."""
    dispatch = pl.trainer.call
    receivers = {
        inspect.unwrap(dispatch._call_callback_hooks).__code__: "callback",
        dispatch._call_lightning_module_hook.__code__: "pl_module",
    }
    hook, saver, args = "", None, ()
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code in receivers:
            found = frame.f_locals
            hook, saver = found["hook_name"], found.get(receivers[frame.f_code])
            args = found.get("args", ())
    if hook in HOOKS and saver is not None:
        return Place(hook, saver, args[0] if args else None)
    if trainer.validating:
        return Place(BEFORE_VALIDATION, saver)
    return Place(BETWEEN_EPOCHS if hook == "on_train_end" else ELSEWHERE, saver)


def receivers(pl: Any, trainer: Any, hook: str) -> list[Any]:
    """In the order in which Lightning calls them."""
    late = (pl.callbacks.EarlyStopping, pl.callbacks.Checkpoint) if hook == EPOCH_END else ()
    return [
        *(callback for callback in trainer.callbacks if not isinstance(callback, late)),
        trainer.lightning_module,
        *(callback for callback in trainer.callbacks if isinstance(callback, late)),
    ]


def program_hears(pl: Any, trainer: Any, hook: str, start: int = 0) -> bool:
    """Whether a receiver from `start` on has code for `hook` that is not Lightning's."""
    methods = (getattr(receiver, hook) for receiver in receivers(pl, trainer, hook)[start:])
    return not all(str(getattr(one, "__module__", "")).startswith(_LIBRARIES) for one in methods)


def count_called(pl: Any, trainer: Any, place: Place) -> int:
    """How many receivers have had the hook, with the saver."""
    listed = receivers(pl, trainer, place.name)
    return next((n for n, one in enumerate(listed, 1) if one is place.saver), len(listed))


def all_ranks_save(trainer: Any, place: Place) -> bool:
    """A program may save on one rank alone, so this asks the store and makes no collective."""
    saver = type(place.saver)
    if trainer.world_size == 1 or saver.__module__.startswith((*_LIBRARIES, "ray.")):
        return True
    site = f"{place.name}/{saver.__qualname__}"
    store = torch.distributed.distributed_c10d._get_default_store()
    meeting = f"trainshed/{site}/{trainer.global_step}"
    _meetings[meeting] += 1
    count = f"{meeting}/{_meetings[meeting]}"
    verdict = f"{count}/verdict"
    deadline = time.monotonic() + (0 if site in _lone_sites else _PATIENCE_S)
    is_last = store.add(count, 1) == trainer.world_size
    while not (is_last or store.check([verdict])) and time.monotonic() < deadline:
        time.sleep(0.005)
    if store.compare_set(verdict, "", "all" if is_last else "some") == b"all":
        _shared_sites.add(site)
        return True
    if site not in _shared_sites:  # or a rank was only late
        _lone_sites.add(site)
    return False


@contextlib.contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Give one object other attributes or methods for a while."""
    own = vars(owner)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            own.pop(name, None)
        own.update(before)
