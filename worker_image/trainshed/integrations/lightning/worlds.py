"""Holds Lightning's Trainer and Fabric to the job's world.

Each would train alone, as a copy in every worker, where it sees no reason to do otherwise. A worker
may well predict or evaluate alone, so nothing is refused before it trains.
"""

import functools
import os
import sys
from typing import Any

from trainshed.launchers import world
from trainshed.resuming import hooks
from trainshed.runtime import import_hooks

_SETTINGS = "_trainshed_settings"
_SPAWNING = ("ddp_spawn", "ddp_fork", "ddp_notebook")
_UNSHAPED = "the program must set devices, num_nodes and strategy itself"

_has_joined_a_trainer = False


def install() -> None:
    patches = {}
    for package in ("lightning.pytorch", "pytorch_lightning"):
        patches[f"{package}.trainer.connectors.accelerator_connector"] = _patch_connector
        patches[f"{package}.trainer.trainer"] = _patch_trainer
    for package in ("lightning.fabric", "lightning_fabric"):
        patches[f"{package}.connector"] = _patch_connector
        patches[f"{package}.fabric"] = _patch_fabric
    import_hooks.after_import(patches)


def _patch_connector(module: Any) -> None:
    name = "_AcceleratorConnector" if "accelerator_" in module.__name__ else "_Connector"
    if not hooks.fit("Lightning", module, name, otherwise=_UNSHAPED):
        return
    connector = getattr(module, name)
    construct = connector.__init__

    @functools.wraps(construct)
    def with_the_jobs_shape(self: Any, *args: Any, **settings: Any) -> None:
        here = world.guarded()
        if here and here.config.job.command and not args and _is_parallel(here, settings):
            settings |= _shape(here, settings)
        construct(self, *args, **settings)
        setattr(self, _SETTINGS, settings)

    connector.__init__ = with_the_jobs_shape


def _device_count(here: world.Place, settings: dict[str, Any]) -> int:
    devices = settings.get("devices")
    if devices in (None, "auto", -1, "-1"):
        return 1 if settings.get("accelerator") == "cpu" else max(here.gpus, 1)
    if isinstance(devices, str) and "," in devices:
        return len([device for device in devices.split(",") if device.strip()])
    if isinstance(devices, list | tuple):
        return len(devices)
    return int(devices) if str(devices).isdecimal() else 1


def _is_parallel(here: world.Place, settings: dict[str, Any]) -> bool:
    strategy = settings.get("strategy") or "auto"
    if strategy == "auto":
        return _device_count(here, settings) > 1 or settings.get("num_nodes", 1) != 1
    if isinstance(strategy, str):
        return not strategy.startswith("single") and strategy != "dp"
    return hasattr(strategy, "cluster_environment")


def _shape(here: world.Place, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that make a Trainer's world the job's."""
    asked = _device_count(here, settings)
    is_launched = "TORCHELASTIC_RUN_ID" in os.environ
    count = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if is_launched else here.local_workers
    if count == 1 and (here.workers == 1 or here.is_per_pod or asked <= here.gpus):
        count = asked  # the pod is this process's alone, so Lightning starts the others
        if count > 1 and is_launched:
            world.drop_rank(here)
            is_launched = False
    elif here.is_workstation and not is_launched:
        count = min(asked, count)
    shape: dict[str, Any] = {"num_nodes": here.pods}
    if count != asked or isinstance(settings.get("devices"), list | tuple):
        shape["devices"] = count  # a list of GPUs is about its author's machine
    if is_launched and here.workers > 1 and isinstance(strategy := settings.get("strategy"), str):
        for name in _SPAWNING:
            shape["strategy"] = strategy = strategy.replace(name, "ddp")
    return shape


def _lightning_remedy() -> str:
    here = world.current()
    shape = f", devices={here.local_workers} and num_nodes={here.pods}" if here else ""
    return f'Give it strategy="ddp"{shape}'


def _patch_trainer(module: Any) -> None:
    train = module.Trainer.fit

    @functools.wraps(train)
    def fit(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if trainer.world_size == 1:
            _join(trainer)
        world.check_world("Lightning Trainer", trainer.world_size, _lightning_remedy())
        return train(trainer, *args, **kwargs)

    module.Trainer.fit = fit


def _join(trainer: Any) -> None:
    """Give a Trainer that has chosen a single device by itself the strategy for the job's world."""
    global _has_joined_a_trainer
    if not hooks.fit("Lightning", trainer, "_accelerator_connector", otherwise=_UNSHAPED):
        return
    here, connector = world.guarded(), trainer._accelerator_connector
    settings = getattr(connector, _SETTINGS, None)
    if not (here and here.config.job.command and settings) or here.is_workstation:
        return
    # Beside a group of the program's own, the other ranks may never come.
    has_own_group = sys.modules["torch.distributed"].is_initialized() and not _has_joined_a_trainer
    if settings.get("strategy") in (None, "auto") and not has_own_group:
        _has_joined_a_trainer = True
        trainer._accelerator_connector = type(connector)(**settings | {"strategy": "ddp"})


def _patch_fabric(module: Any) -> None:
    differentiate = module.Fabric.backward

    @functools.wraps(differentiate)
    def backward(fabric: Any, *args: Any, **kwargs: Any) -> Any:
        if fabric.world_size == 1:
            world.check_world("Fabric", 1, _lightning_remedy())
        return differentiate(fabric, *args, **kwargs)

    module.Fabric.backward = backward
