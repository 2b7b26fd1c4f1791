"""What runs in a worker pod: the agent, and the API that training code calls."""

import importlib

TYPE_CHECKING = False  # `typing` would slow the start of each Python in a script
if TYPE_CHECKING:
    from typing import Any

    from trainshed.checkpoints import Checkpoint
    from trainshed.collectives import all_gather, barrier, broadcast_from_rank_zero
    from trainshed.context import TrainContext, get_context
    from trainshed.errors import CollectiveError
    from trainshed.integrations.loop.state import State
    from trainshed.integrations.ray.data import get_dataset_shard
    from trainshed.preemption import PreemptionInfo, get_preemption_info
    from trainshed.training.api import (
        configure_validation,
        get_all_reported_checkpoints,
        get_checkpoint,
        report,
    )
    from trainshed.training.options import (
        CheckpointConsistencyMode,
        CheckpointUploadMode,
        ReportedCheckpoint,
        ReportedCheckpointStatus,
        ValidationTaskConfig,
    )

__all__ = [
    "Checkpoint",
    "CheckpointConsistencyMode",
    "CheckpointUploadMode",
    "CollectiveError",
    "PreemptionInfo",
    "ReportedCheckpoint",
    "ReportedCheckpointStatus",
    "State",
    "TrainContext",
    "ValidationTaskConfig",
    "all_gather",
    "barrier",
    "broadcast_from_rank_zero",
    "configure_validation",
    "get_all_reported_checkpoints",
    "get_checkpoint",
    "get_context",
    "get_dataset_shard",
    "get_preemption_info",
    "report",
]

# Loaded on first use: the operator and the agent import this package too, and need none of it.
_MODULES = {
    "Checkpoint": "checkpoints",
    "CheckpointConsistencyMode": "training.options",
    "CheckpointUploadMode": "training.options",
    "CollectiveError": "errors",
    "PreemptionInfo": "preemption",
    "ReportedCheckpoint": "training.options",
    "ReportedCheckpointStatus": "training.options",
    "State": "integrations.loop.state",
    "TrainContext": "context",
    "ValidationTaskConfig": "training.options",
    "all_gather": "collectives",
    "barrier": "collectives",
    "broadcast_from_rank_zero": "collectives",
    "configure_validation": "training.api",
    "get_all_reported_checkpoints": "training.api",
    "get_checkpoint": "training.api",
    "get_context": "context",
    "get_dataset_shard": "integrations.ray.data",
    "get_preemption_info": "preemption",
    "report": "training.api",
}


def __getattr__(name: str) -> "Any":
    if name in ("callbacks", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return found
