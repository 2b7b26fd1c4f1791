"""Keeps a finished program from deadlocking as it frees its DDP model.

After `destroy_process_group()`, a model's reducer is the last owner of the group, and destroys it
while it holds the GIL. That joins gloo's threads, one of which may need the GIL to free the last
collective's tensor. The group's Python object lets go of the GIL first, so it must be the last.
"""

from typing import Any

from trainshed.runtime import import_hooks


def install() -> None:
    import_hooks.after_import({"torch.nn.parallel.distributed": _patch})


def _patch(module: Any) -> None:
    if not hasattr(module.DistributedDataParallel, "__del__"):
        module.DistributedDataParallel.__del__ = _free_reducer_first


def _free_reducer_first(model: object) -> None:
    for owner in ("logger", "reducer"):
        vars(model).pop(owner, None)
