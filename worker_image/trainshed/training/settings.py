"""How a run is set up, from the spec or from a driver script's trainer."""

import dataclasses
from typing import Any

from trainshed.protocol.job import Job
from trainshed.training import hooks
from trainshed.training.options import ValidationFunction, ValidationTaskConfig


@dataclasses.dataclass(kw_only=True)
class RunSettings:
    """Every rank must have the same."""

    name: str
    storage_path: str | None = None
    storage_filesystem: Any = None  # pyarrow's
    num_to_keep: int | None = None
    score_attribute: str | None = None
    score_order: str = "max"
    callbacks: list[object] = dataclasses.field(default_factory=list)
    validation_fn: ValidationFunction | None = None
    validation_defaults: ValidationTaskConfig = dataclasses.field(
        default_factory=ValidationTaskConfig
    )
    failure_limits: dict[str, int] = dataclasses.field(default_factory=dict)  # as in `Progress`

    @classmethod
    def from_job(cls, job: Job) -> "RunSettings":
        """The spec's settings. This imports the modules that its callbacks name."""
        return cls(
            name=job.run_name or job.default_run_name,
            storage_path=job.storage_path,
            num_to_keep=job.num_to_keep,
            score_attribute=job.checkpoint_score_attribute,
            score_order=job.checkpoint_score_order or "max",
            callbacks=[hooks.load(reference) for reference in job.callbacks],
        )
