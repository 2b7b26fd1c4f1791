"""Under `trainshed run`, has `init_process_group` open its store on loopback."""

import functools
from typing import Any

from trainshed.runtime import import_hooks, local_run


def install() -> None:
    if local_run.is_on():
        import_hooks.after_import({"torch.distributed.rendezvous": _patch_rendezvous})


def _patch_rendezvous(module: Any) -> None:
    store_class = module.TCPStore

    @functools.wraps(store_class, updated=())
    def open_store(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("host_name", "port", "world_size", "is_master"), args, strict=False))
        given |= kwargs
        is_ours = given.get("is_master") and given["host_name"] in (local_run.ADDRESS, "localhost")
        return store_class(
            *args, **kwargs, **(local_run.store_options(given["port"]) if is_ours else {})
        )

    module.TCPStore = open_store
