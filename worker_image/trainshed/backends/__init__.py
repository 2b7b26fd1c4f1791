"""What is set up around the training function, by `backendConfig.framework`."""

import importlib
import inspect
import sys
from typing import Any

from trainshed import context, errors
from trainshed.backends import base, devices
from trainshed.backends.base import Backend, BackendConfig
from trainshed.backends.jax import JaxConfig
from trainshed.backends.lightgbm import LightGBMConfig
from trainshed.backends.tensorflow import TensorflowConfig
from trainshed.backends.torch import TorchConfig
from trainshed.backends.torchft import TorchftConfig
from trainshed.backends.xgboost import XGBoostConfig
from trainshed.protocol.job import Job
from trainshed.runtime import entry

__all__ = [
    "Backend",
    "BackendConfig",
    "JaxConfig",
    "LightGBMConfig",
    "TensorflowConfig",
    "TorchConfig",
    "TorchftConfig",
    "XGBoostConfig",
    "config_for",
    "named",
]

_BUILT_IN: dict[str, type[BackendConfig]] = {
    "torch": TorchConfig,
    "torchft": TorchftConfig,
    "none": BackendConfig,
    "jax": JaxConfig,
    "tensorflow": TensorflowConfig,
    "xgboost": XGBoostConfig,
    "lightgbm": LightGBMConfig,
}


def config_for(job: Job) -> BackendConfig:
    """The config that the spec's `backendConfig` describes."""
    framework = job.framework or _default_framework(job)
    accepted = inspect.signature(_config_class(framework)).parameters
    settings = {}
    for field, name, value in (
        ("backend", "backend", job.backend),
        ("timeoutS", "timeout_s", job.backend_timeout_s),
    ):
        if value is not None and name in accepted:
            settings[name] = value
        elif value is not None:
            _note(f"backendConfig.{field} is unused: the framework {framework} takes no {name}")
    return named(framework, **settings)


def named(framework: str, **settings: Any) -> BackendConfig:
    """Make the config of a built-in framework or of `module:Class`.

    This also settles which GPUs the worker sees, so it comes before anything that may start CUDA.
    """
    config_class = _config_class(framework)
    if config_class in (TorchConfig, TorchftConfig):
        settings.setdefault("gpus_per_worker", devices.per_worker())
    try:
        inspect.signature(config_class).bind(**settings)
    except TypeError as error:
        raise _invalid(f"cannot make the backend config {framework}: {error}") from None
    config = config_class(**settings)
    backend = config.backend_cls
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise _invalid(
            f"cannot use {framework}: its backend_cls is {backend!r}, and must be a subclass of "
            "trainshed.backends.Backend"
        )
    if backend.has_replica_groups and config_class is not TorchftConfig:
        raise _invalid(
            f"cannot use {framework}: {backend.__name__}.has_replica_groups is true, and only the "
            "framework torchft has replica groups. Set it to false, and a failure restarts all"
        )
    devices.expose(shared=backend.share_cuda_visible_devices)
    return config


def _default_framework(job: Job) -> str:
    """torch, unless the image lacks it and nothing in the spec asks for it."""
    if not job.backend:
        try:
            importlib.import_module("torch")
        except ImportError as error:
            _note(f"{base.cannot_import('torch', error)}, so there is no process group")
            return "none"
    return "torch"


def _config_class(framework: str) -> type[BackendConfig]:
    if framework in _BUILT_IN:
        return _BUILT_IN[framework]
    if ":" not in framework:
        raise base.unavailable(
            f"knows no framework {framework!r}: backendConfig.framework is one of "
            f"{', '.join(_BUILT_IN)}, or module:Class"
        )
    found = entry.load(framework, "class")
    if not (isinstance(found, type) and issubclass(found, BackendConfig)):
        raise _invalid(
            f"cannot use {framework} as backendConfig.framework: it must be a subclass of "
            "trainshed.backends.BackendConfig (not a Backend, an instance, or one of Ray's classes)"
        )
    return found


def _invalid(summary: str) -> errors.PermanentError:
    return errors.PermanentError("BackendInvalid", summary)


def _note(text: str) -> None:
    if context.get_context().get_local_rank() == 0:
        print(f"trainshed: {text}", file=sys.stderr)
