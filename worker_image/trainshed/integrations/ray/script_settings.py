"""Joins a driver script's trainer with the spec. Where both have a setting, the spec wins.

The cluster's default storage is not the spec's choice, so the script's own comes before it.
"""

import contextlib
import copy
import dataclasses
import logging
import os
from typing import Any, TypeVar

from ray.train import constants
from ray.train.v2._internal.callbacks import env_callback

from trainshed import collectives, context
from trainshed.checkpoints import layout
from trainshed.integrations.ray import conversions, core, data, refusals
from trainshed.protocol.job import Job
from trainshed.training import options, storage_faults
from trainshed.training.settings import RunSettings

_T = TypeVar("_T")

_FAILURE_LIMITS = ("max_failures", "controller_failure_limit", "max_preemption_failures")


def settings_for(trainer: Any, job: Job) -> RunSettings:
    """Every rank calls this."""
    run = trainer.run_config
    _refuse_unsupported(trainer)
    _note_scaling(trainer.scaling_config, job)
    core.apply_runtime_env(run.worker_runtime_env, "RunConfig(worker_runtime_env)")
    if logging_config := refusals.setting(run, "logging_config"):
        logging.getLogger("ray.train").setLevel(logging_config.log_level)

    spec = RunSettings.from_job(job)
    name, storage_path = _location(run, job)
    spec_path = None if job.storage_is_default and storage_path else job.storage_path
    keeping, limits = run.checkpoint_config, run.failure_config
    return dataclasses.replace(
        spec,
        name=_choose("runConfig.name", job.run_name, name) or spec.name,
        storage_path=_choose("runConfig.storagePath", spec_path, storage_path),
        storage_filesystem=None if spec_path else run.storage_filesystem,
        num_to_keep=_choose("checkpointConfig.numToKeep", job.num_to_keep, keeping.num_to_keep),
        **_score(keeping, job),
        callbacks=[*env_callback._initialize_env_callbacks(), *spec.callbacks, *run.callbacks],
        **_validation(refusals.setting(trainer, "validation_config")),
        failure_limits={
            name: int(limit)
            for name in _FAILURE_LIMITS
            if (limit := refusals.setting(limits, name)) is not None
        },
    )


def shards(trainer: Any, job: Job) -> contextlib.AbstractContextManager[object]:
    """The script's `DataConfig` splits the datasets, so that its options and overrides apply."""
    if not (trainer.datasets or job.datasets):
        return contextlib.nullcontext()
    for name in job.datasets.keys() & trainer.datasets.keys():
        refusals.note(f"the spec's dataset {name!r} wins over the script's")
    config = copy.copy(trainer.data_config)
    if job.datasets_to_split is not None:
        refusals.note("the spec's datasetConfig.datasetsToSplit wins over the script's")
        config._datasets_to_split = job.datasets_to_split

    def split(datasets: dict[str, Any], node_ids: list[str]) -> Any:
        return config.configure(
            datasets=datasets,
            world_size=len(node_ids),
            worker_handles=None,
            worker_node_ids=node_ids,
        )

    return data.shards({**trainer.datasets, **data.for_job(job)}, job.datasets_to_split, split)


def _choose(field: str, spec: _T | None, script: _T | None) -> _T | None:
    if spec is not None and script is not None and spec != script:
        # The values stay out of the log: a storage URI may hold credentials.
        refusals.note(f"the spec's {field} wins over the script's")
    return script if spec is None else spec


def _location(run: Any, job: Job) -> tuple[str | None, str | None]:
    """The run's name and storage path, where the script chose them rather than Ray."""
    name = None if layout.RAYS_OWN_RUN_NAME.fullmatch(run.name) else run.name
    path = None if run.storage_path == constants.DEFAULT_STORAGE_PATH else run.storage_path
    if path and job.storage_is_default and not _is_usable(os.fspath(path), run, job):
        refusals.note(
            "the script's storage_path is not on a volume that the pods keep and can write to, "
            "so the run is kept in the cluster's default storage"
        )
        path = None
    # Each rank has run the script, and may have read its own clock or made its own directory.
    return collectives.broadcast_from_rank_zero((name, path and os.fspath(path)))


def _is_usable(path: str, run: Any, job: Job) -> bool:
    """A script from a workstation or a Ray cluster may name a directory that only they had."""
    if run.storage_filesystem is not None and run.storage_filesystem.type_name != "local":
        return True
    directory = path.removeprefix("file://")
    if "://" in directory:
        return not directory.startswith("pvc://")  # only the spec can have a claim mounted
    return storage_faults.can_keep(os.path.expanduser(directory), job.pod_local_mounts)


def _score(keeping: Any, job: Job) -> dict[str, Any]:
    attribute = keeping.checkpoint_score_attribute
    chosen = _choose(
        "checkpointConfig.checkpointScoreAttribute", job.checkpoint_score_attribute, attribute
    )
    # The script's order belongs to the script's metric.
    order = keeping.checkpoint_score_order if attribute and attribute == chosen else None
    order = _choose("checkpointConfig.checkpointScoreOrder", job.checkpoint_score_order, order)
    return {"score_attribute": chosen, "score_order": order or "max"}


def _validation(config: Any) -> dict[str, Any]:
    if config is None:
        return {}
    if config.ray_remote_kwargs:
        refusals.note("validations run in rank 0's process, so their ray_remote_kwargs are unused")
    task = config.task_config
    return {
        "validation_fn": conversions.validation_function(config.fn),
        "validation_defaults": options.ValidationTaskConfig(task.fn_kwargs, task.timeout_s),
    }


def _refuse_unsupported(trainer: Any) -> None:
    run = trainer.run_config
    for owner, field in (
        (run, "health_config"),
        (run.failure_config, "relax_collectives_on_preemption"),
        (run.failure_config, "preemption_grace_s"),
        (trainer.scaling_config, "use_tpu"),
        (trainer.data_config, "dataset_checkpoint_configs"),
    ):
        if getattr(owner, field, None):
            raise refusals.unsupported(f"{type(owner).__name__}({field})", "leave it unset")


def _note_scaling(scaling: Any, job: Job) -> None:
    workers, gpus = context.get_context().get_world_size(), job.gpus_per_worker
    asked = (scaling.num_workers, scaling.use_gpu, scaling.placement_strategy)
    needs = ("resources_per_worker", "accelerator_type", "label_selector")
    if asked == (workers, bool(gpus), "PACK") and not any(getattr(scaling, n, None) for n in needs):
        return
    refusals.note(
        f"the spec's scalingConfig (workers: {workers}, GPUs for each: {gpus}) wins over the "
        f"script's {scaling!r}"
    )
