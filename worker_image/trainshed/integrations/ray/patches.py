"""Every change that is made to Ray, by the module that it is made in.

A patch may run in a standby, long before there is an attempt, so it only puts functions in
place. It may also run in the middle of Ray's own circular imports, so it imports nothing of Ray's.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any

from trainshed.ipc import steps
from trainshed.resuming import hooks
from trainshed.runtime import import_hooks, temporary

_TRAIN_FUNCTIONS = ("report", "get_checkpoint", "get_context", "get_dataset_shard")
_V1 = ("Ray Train's v1 API", "move to v2, and leave RAY_TRAIN_V2_ENABLED unset")
_TUNE = ("Ray Tune", "make one TrainJob for each trial")
_UNPATCHED = "Ray's own code runs in the place of trainshed's"


def _ours(name: str) -> Any:
    """A job that never imports Ray loads none of these."""
    return importlib.import_module(f"{__package__}.{name}")


def _deferred(module: str, function: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(_ours(module), function)(*args, **kwargs)


def _replace(owner: object, **values: object) -> None:
    """Under a name that Ray no longer has, nothing would call ours."""
    hooks.fit("Ray", owner, *values, otherwise=_UNPATCHED)
    for name, value in values.items():
        setattr(owner, name, value)


def _refuse(owner: object, names: tuple[str, ...], what: str, advice: str) -> None:
    for name in names:
        setattr(owner, name, _ours("refusals").refusing(what, advice))


def _core(ray: Any) -> None:
    if not hasattr(ray, "init"):  # the user's own module of that name
        return
    core = _ours("core")
    for name in ("init", "shutdown", "get_gpu_ids", "get_runtime_context"):
        _replace(ray, **{name: getattr(core, name)})
    for name in ("available_resources", "cluster_resources", "nodes", "timeline"):
        if hooks.fit("Ray", ray, name, otherwise=_UNPATCHED):
            setattr(ray, name, core.with_cluster(getattr(ray, name), f"ray.{name}()"))


def _auto_init(module: Any) -> None:
    _replace(module, auto_init_ray=_deferred("core", "require_cluster"))


def _train(train: Any) -> None:
    """Refusals wait for a call: a library may import `ray.train` and never use it."""
    uses_v2 = hasattr(train, "is_v2_enabled") and train.is_v2_enabled()
    if obstacle := _obstacle(uses_v2=uses_v2):
        _refuse(train, _TRAIN_FUNCTIONS, *obstacle)
        return
    if hasattr(train, "annotate"):  # older releases have none, and a program cannot call it
        train.annotate = _ours("train_functions").annotate
    # The patch of a module that has moved would wait for ever.
    root = os.path.dirname(os.path.dirname(train.__path__[0]))
    for name in BY_MODULE:
        path = os.path.join(root, *name.split("."))
        if not (os.path.isdir(path) or os.path.exists(f"{path}.py")):
            steps.warn(f"Ray has no module {name}, so {_UNPATCHED}")


def _obstacle(*, uses_v2: bool) -> tuple[str, str] | None:
    refusals = _ours("refusals")
    if refusals.is_too_old():
        oldest = refusals.dotted(refusals.OLDEST_RAY)
        return f"Ray Train {refusals.ray_version()}", f"use an image with Ray {oldest} or newer"
    return None if uses_v2 else _V1


def _train_functions(module: Any) -> None:
    if hooks.fit("Ray", module, "set_train_fn_utils", otherwise=_UNPATCHED):
        module.set_train_fn_utils(_ours("train_functions").TrainFunctions())


def _checkpoint(module: Any) -> None:
    """Ray's checkpoints download themselves, into a directory that they name themselves."""

    def outlasts_outages(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            from trainshed.checkpoints import retries

            return retries.through_outages(lambda: function(*args, **kwargs), is_ours=False)

        return call

    for name in ("_download_from_fs_path", "_exists_at_fs_path"):
        if hooks.fit("Ray", module, name, otherwise="a download does not outlast an outage"):
            setattr(module, name, outlasts_outages(getattr(module, name)))
    name = "_get_temporary_checkpoint_dir"
    if not hasattr(module.Checkpoint, name):
        name = "_get_temp_dirname"  # in newer releases, which download beside it first
    if hooks.fit("Ray", module.Checkpoint, name, otherwise="a kill leaves a download behind"):
        choose = getattr(module.Checkpoint, name)

        def choose_and_note(checkpoint: Any) -> str:
            path = choose(checkpoint)
            temporary.note(f"{path}.staging")
            return temporary.note(path)

        setattr(module.Checkpoint, name, choose_and_note)


def _callbacks(_module: Any) -> None:
    from trainshed.training.hooks import argument_converters

    argument_converters.append(_deferred("hook_arguments", "convert"))


def _trainer(module: Any) -> None:
    if obstacle := _obstacle(uses_v2=True):
        _refuse(module.DataParallelTrainer, ("fit",), *obstacle)
    else:
        _replace(module.DataParallelTrainer, fit=_deferred("driver", "fit"))


def _v1_trainer(module: Any) -> None:
    _refuse(module.BaseTrainer, ("fit",), *(_obstacle(uses_v2=False) or _V1))


def _devices(module: Any) -> None:
    """Ray's managers would ask its scheduler which accelerators this worker has."""

    class Manager(module.CUDATorchDeviceManager):  # type: ignore[misc]
        def get_devices(self) -> Any:
            return importlib.import_module("trainshed.torch").get_devices()

    _replace(module, _torch_device_manager=Manager())


def _lightgbm(module: Any) -> None:
    from trainshed.backends import lightgbm

    _replace(module, get_network_params=lightgbm.get_network_params)


BY_MODULE: dict[str, import_hooks.Hook] = {
    "ray": _core,
    "ray._private.auto_init_hook": _auto_init,
    "ray._private.client_mode_hook": _auto_init,
    "ray.util.placement_group": _auto_init,
    "ray.air._internal.device_manager": _devices,
    "ray.air.session": lambda module: _refuse(module, _TRAIN_FUNCTIONS, *_V1),
    "ray.train": _train,
    "ray.train._checkpoint": _checkpoint,
    "ray.train.base_trainer": _v1_trainer,
    "ray.train.lightgbm": _lightgbm,
    "ray.train.lightgbm.config": _lightgbm,
    "ray.train.v2._internal.execution.train_fn_utils": _train_functions,
    "ray.train.v2.api.callback": _callbacks,
    "ray.train.v2.api.data_parallel_trainer": _trainer,
    "ray.tune": lambda module: _refuse(module, ("run", "run_experiments"), *_TUNE),
    "ray.tune.tuner": lambda module: _refuse(module.Tuner, ("__init__",), *_TUNE),
}
