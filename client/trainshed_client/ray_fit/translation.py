"""From a trainer's configs to a TrainJob. What the pods need not know stays in the trainer."""

import copy
import dataclasses
import os
import pathlib
import re
import secrets
import sys
from collections.abc import Mapping
from typing import Any

from trainshed.checkpoints import layout
from trainshed.dependencies import requirements
from trainshed_client import variables
from trainshed_client.credentials import detection
from trainshed_client.errors import ManifestError
from trainshed_client.ray_fit import bundle, in_pod
from trainshed_client.specs import runtime_env
from trainshed_client.specs.request import merged
from trainshed_operator.api import names

_IN_THE_SPEC = ("pip", "uv", "working_dir", "excludes")


def require_trainer(trainer: Any) -> None:
    module = sys.modules.get("ray.train.v2.api.data_parallel_trainer")
    if not (module and isinstance(trainer, module.DataParallelTrainer)):
        kind = type(trainer)
        raise ManifestError(
            "fit() takes a Ray Train v2 TorchTrainer or DataParallelTrainer, not a"
            f" {kind.__module__}.{kind.__qualname__}"
        )


def for_the_pods(trainer: Any) -> tuple[Any, list[dict[str, str]]]:
    """The trainer less its secret `env_vars`, which its pickle would show, and those as EnvVars.

    It also lacks the packages and the directory, which go into the spec.
    """
    runtime = dict(trainer.run_config.worker_runtime_env or {})
    plain, secret = {}, []
    for name, value in (runtime.get("env_vars") or {}).items():
        is_reference = re.search(r"\$\{\w+\}|^\$\w+$", value)  # which the worker expands
        if not is_reference and detection.is_secret_variable(name, value):
            secret.append(variables.literal(name, value))
        else:
            plain[name] = value
    rest = {key: value for key, value in runtime.items() if key not in _IN_THE_SPEC}
    if secret or rest != runtime:
        trainer = copy.copy(trainer)
        trainer.run_config = copy.copy(trainer.run_config)
        trainer.run_config.worker_runtime_env = rest | {"env_vars": plain}
        # Ray's trainer keeps its configs a second time.
        trainer.train_run_context = dataclasses.replace(
            trainer.train_run_context, run_config=trainer.run_config
        )
    return trainer, secret


def manifest(
    trainer: Any,
    files: dict[str, str],
    name: str | None,
    image: str | None,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    if taken := overrides.keys() & {"command", "trainLoopPerWorker", "trainLoopConfig", "launch"}:
        raise ManifestError(f"the trainer says what to run: remove {min(taken)} from spec")
    spec = {
        "image": image,
        "command": ["python3", in_pod.MAIN_FILE],
        "scalingConfig": _scaling(trainer.scaling_config),
        "runConfig": _run(trainer.run_config),
        "startRay": bool(trainer.datasets) or None,
        "files": files,
        "dependencies": _dependencies(trainer.run_config.worker_runtime_env or {}) or None,
    }
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": {"name": name or _name(trainer.train_loop_per_worker)},
        "spec": merged(merged({}, spec), dict(overrides)),
    }


def _dependencies(runtime: Mapping[str, Any]) -> dict[str, Any]:
    """As in Ray, a requirements file is read on this machine."""
    wanted = runtime_env.dependencies(runtime)
    if file := wanted.pop("requirements", None):
        try:
            wanted["pip"] = requirements.lines_of(pathlib.Path(file))
        except OSError as error:
            raise ManifestError(
                f"cannot read {file}, of the runtime_env: {error.strerror}"
            ) from None
    if finding := detection.find("\n".join(wanted.get("pip", ()))):
        raise ManifestError(
            f"the runtime_env's packages hold {finding.what}, and whoever can read the job could"
            " read it: write ${NAME} in its place, and give that in env_vars"
        )
    return wanted


def _scaling(scaling: Any) -> dict[str, Any]:
    selector = getattr(scaling, "label_selector", None)
    if isinstance(selector, list):
        raise ManifestError("all pods of a TrainJob are alike: give label_selector as one dict")
    if getattr(scaling, "use_tpu", False):
        raise ManifestError("trainshed does not support ScalingConfig(use_tpu): leave it unset")
    size = {"numWorkers": scaling.num_workers}
    if isinstance(scaling.num_workers, tuple):
        size = dict(zip(("minWorkers", "maxWorkers"), scaling.num_workers, strict=True))
        size["elasticResizeMonitorIntervalS"] = scaling.elastic_resize_monitor_interval_s
    amounts = (scaling.resources_per_worker or {}).items()
    return size | {
        "useGpu": bool(scaling.use_gpu) or None,
        # CPU: 0 is kept, since a job that says nothing gets a CPU for each worker.
        "resourcesPerWorker": {name: n for name, n in amounts if n or name == "CPU"} or None,
        "acceleratorType": scaling.accelerator_type,
        "placementStrategy": scaling.placement_strategy,
        "labelSelector": selector,
    }


def _run(run: Any) -> dict[str, Any]:
    limits = run.failure_config
    path = bundle.chosen_storage_path(run)
    return {
        "name": None if layout.RAYS_OWN_RUN_NAME.fullmatch(run.name) else run.name,
        # A path on the trainer's own filesystem means nothing without it.
        "storagePath": None if run.storage_filesystem else path and os.fspath(path),
        "failureConfig": {
            "maxFailures": limits.max_failures,
            "controllerFailureLimit": getattr(limits, "controller_failure_limit", None),
            "maxPreemptionFailures": getattr(limits, "max_preemption_failures", None),
        },
    }


def _name(function: object) -> str:
    words = re.findall("[a-z0-9]+", getattr(function, "__name__", "").lower())
    return f"{'-'.join(words)[:40].rstrip('-') or 'fit'}-{secrets.token_hex(3)}"
