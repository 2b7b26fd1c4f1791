"""Finds our backend for the one that a driver script's trainer has."""

import contextlib
import dataclasses
import sys
from typing import Any

from trainshed import backends
from trainshed.integrations.ray import refusals
from trainshed.protocol.job import Job

# By the module of Ray's Backend class, which a subclass of its config inherits.
_FRAMEWORKS = {
    "ray.train.backend": "none",
    "ray.train.lightgbm.config": "lightgbm",
    "ray.train.tensorflow.config": "tensorflow",
    "ray.train.torch.config": "torch",
    "ray.train.v2.jax.config": "jax",
    "ray.train.v2.torch.torchft_config": "torchft",
    "ray.train.xgboost.config": "xgboost",
}


def config_for(trainer: Any, job: Job) -> backends.BackendConfig:
    theirs = trainer.backend_config
    if isinstance(theirs, backends.BackendConfig):
        return theirs
    framework = _FRAMEWORKS.get(theirs.backend_cls.__module__)
    if job.framework and job.framework != framework:
        refusals.note(
            f"the spec's backendConfig.framework ({job.framework}) wins over the script's "
            f"{type(theirs).__name__}"
        )
        return backends.config_for(job)
    if framework is None:
        raise refusals.unsupported(
            f"the Ray Backend {theirs.backend_cls.__name__}, whose hooks drive Ray actors",
            "make it a subclass of trainshed.backends.Backend, whose hooks run in each worker",
        )
    if framework == "torchft" and not job.framework:
        raise refusals.unsupported(
            "a TorchftConfig that the spec does not know of", "set backendConfig.framework: torchft"
        )
    if framework == "torchft" and theirs.lighthouse_kwargs != job.lighthouse_kwargs:
        refusals.note("the spec's backendConfig.lighthouseKwargs win over the script's")
    if framework in ("torch", "torchft"):
        return _torch(framework, theirs, trainer.scaling_config, job)
    if framework == "jax" and not (
        job.framework or job.gpus_per_worker or getattr(theirs, "use_gpu", False)
    ):
        refusals.note(
            "as on Ray, JAX on CPUs is not distributed: backendConfig.framework: jax makes it so"
        )
        return backends.named("none")
    return backends.config_for(dataclasses.replace(job, framework=framework))


def own_context(theirs: Any) -> contextlib.AbstractContextManager[object]:
    """The `train_func_context` of the script's own subclass. Our backends replace Ray's."""
    owner = next(kind for kind in type(theirs).__mro__ if "train_func_context" in vars(kind))
    if isinstance(theirs, backends.BackendConfig) or owner.__module__.startswith("ray."):
        return contextlib.nullcontext()
    entered: contextlib.AbstractContextManager[object] = theirs.train_func_context()
    return entered


def _torch(framework: str, theirs: Any, scaling: Any, job: Job) -> backends.BackendConfig:
    if theirs.init_method not in ("env", "tcp"):
        raise refusals.unsupported(f"init_method={theirs.init_method!r}", "use 'env' or 'tcp'")
    distributed = sys.modules["torch.distributed"]
    if distributed.is_available() and distributed.is_initialized():
        refusals.note("the script made a process group before fit(), so TorchConfig is unused")
        return backends.named("none")
    # TorchTrainer has filled this in from the script's `use_gpu`, over which the spec wins.
    follows_scaling = theirs.backend == ("nccl" if scaling.use_gpu else "gloo")
    backend = None if follows_scaling else theirs.backend
    for field, spec, script in (
        ("backend", job.backend, theirs.backend),
        ("timeoutS", job.backend_timeout_s, theirs.timeout_s),
    ):
        if spec and spec != script:
            refusals.note(f"the spec's backendConfig.{field} ({spec}) wins over {script}")
    timeout_s = job.backend_timeout_s or theirs.timeout_s
    return backends.named(framework, backend=job.backend or backend, timeout_s=timeout_s)
