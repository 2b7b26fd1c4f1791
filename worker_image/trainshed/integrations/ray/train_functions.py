"""What stands behind `ray.train.report` and its kin: Ray calls one object for them all.

Its methods take the arguments of every supported Ray. It is made while Ray is still being imported,
so Ray's types are looked up on use.
"""

import uuid
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from trainshed import checkpoints, collectives, context, preemption
from trainshed.integrations.ray import refusals
from trainshed.integrations.ray.data import sharding
from trainshed.training import api, options, worker_session

_ValidateFunction = Callable[[Any, dict[str, Any]], dict[str, Any]]


class TrainFunctions:
    def __init__(self) -> None:
        self._validations: dict[str, tuple[_ValidateFunction, dict[str, Any]]] = {}

    def report(
        self,
        metrics: Mapping[str, Any],
        checkpoint: Any,
        checkpoint_dir_name: str | None,
        checkpoint_upload_mode: Any,
        delete_local_checkpoint_after_upload: bool | None,
        checkpoint_upload_fn: options.UploadFunction | None,
        validation: Any = False,
        validate_fn: _ValidateFunction | None = None,
        validate_config: dict[str, Any] | None = None,
        **unknown: object,
    ) -> None:
        refusals.note_if_untested()
        if given := [name for name, value in unknown.items() if value]:
            raise _too_new(f"report({given[0]})")
        if validate_config is not None:
            validation = self._validation_by_argument(validate_fn, validate_config)
        api.report(
            metrics,
            checkpoint,
            checkpoint_dir_name,
            checkpoint_upload_mode,
            delete_local_checkpoint_after_upload,
            checkpoint_upload_fn,
            validation,
        )

    def get_context(self) -> Any:
        refusals.note_if_untested()
        return _conversions().TrainContext()

    def get_checkpoint(self) -> Any:
        return _conversions().checkpoint(api.get_checkpoint())

    def get_all_reported_checkpoints(self, **waiting: Any) -> list[Any]:
        return list(map(_conversions().reported, api.get_all_reported_checkpoints(**waiting)))

    def get_dataset_shard(self, dataset_info: Any) -> Any:
        if getattr(dataset_info, "state_dict", None) is not None:
            raise refusals.unsupported(
                "get_dataset_shard(state_dict)", "a shard starts from its beginning in each attempt"
            )
        return sharding.get_dataset_shard(dataset_info.dataset_name)

    def get_preemption_info(self) -> Any:
        from ray.train.v2.api.preemption import PreemptionInfo

        info = preemption.get_preemption_info()
        return info and PreemptionInfo(info.deadline_ms, info.preempted_node_to_ranks)

    def report_health(self, *_args: object, **_kwargs: object) -> None:
        raise refusals.unsupported("ray.train.health", "remove the health checks")

    def is_distributed(self) -> bool:
        return True

    def barrier(self) -> None:
        collectives.barrier()

    def broadcast_from_rank_zero(self, data: object) -> Any:
        from ray import cloudpickle  # Ray's takes lambdas and local classes too

        is_source = context.get_context().get_replica_rank() == 0
        sent = collectives.broadcast_from_rank_zero(cloudpickle.dumps(data) if is_source else b"")
        return cloudpickle.loads(sent)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _too_new(name)

    def _validation_by_argument(
        self, function: _ValidateFunction | None, config: dict[str, Any]
    ) -> options.ValidationTaskConfig | bool:
        """Before `ValidationConfig`, each report brought its own function. Storage gets a key."""
        if not worker_session.current().settings.validation_fn:
            api.configure_validation(self._validate)
        if function is None:
            return False
        key = uuid.uuid4().hex
        if context.get_context().get_replica_rank() == 0:
            self._validations[key] = (function, config)
        return options.ValidationTaskConfig({"key": key})

    def _validate(self, checkpoint: checkpoints.Checkpoint, key: str = "") -> dict[str, Any]:
        if key not in self._validations:
            raise LookupError("only a validate_fn that rank 0 gave in this attempt can be run")
        function, config = self._validations.pop(key)
        return function(_conversions().checkpoint(checkpoint), config)


def annotate(
    message: str, severity: str = "info", rank_zero_only: bool = True, **fields: object
) -> None:
    """Ray shows these on its dashboard. A job has its log."""
    if not rank_zero_only or _conversions().TrainContext().get_world_rank() == 0:
        print(f"{severity}: {message}", *([fields] if fields else []), flush=True)


def _conversions() -> ModuleType:
    from trainshed.integrations.ray import conversions

    return conversions


def _too_new(what: str) -> Exception:
    return refusals.unsupported(
        f"{what} of Ray {refusals.ray_version()}",
        f"do without it, or use Ray {refusals.dotted(refusals.NEWEST_RAY)}",
    )
