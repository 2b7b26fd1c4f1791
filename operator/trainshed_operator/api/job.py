"""A whole TrainJob, as the operator reads it."""

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

import pydantic

from trainshed.protocol.gpus import Grant
from trainshed_operator.api.runtime import Runtime
from trainshed_operator.api.spec import DEFAULT_STORAGE, NO_STORAGE, Spec
from trainshed_operator.api.status import FORMAT_VERSION, State, Status

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # a second copy of the whole job
_GRACE = "terminationGracePeriodSeconds"
# How long after a job its namespace's default runtime may be applied, as GitOps may order them.
DEFAULT_RUNTIME_DELAY = datetime.timedelta(seconds=15)


class NewerFormatError(Exception):
    """Another version of the operator wrote or accepted what we cannot read, so we must not act."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainJob:
    name: str
    namespace: str
    uid: str
    generation: int = 1
    resource_version: str = ""
    created: str = ""  # RFC 3339 in UTC, so it sorts as text
    deleting: bool = False
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    annotations: Mapping[str, str] = dataclasses.field(default_factory=dict)
    spec: Spec
    status: Status
    spec_error: str | None = None  # set if the spec is unreadable; `spec` is then empty
    # Neither is in the stored object. The reconciler finds them.
    runtime: Runtime | None = None
    runtime_problem: str | None = None  # why it lacks the runtime that it should have
    claimed_gpus: Grant | None = None  # by its template's claims; known only as pods are made

    @property
    def short_uid(self) -> str:
        return self.uid[:6]

    @property
    def child_prefix(self) -> str:
        """How the names of its objects start: short enough that a pod's name is a hostname."""
        stem = self.name.replace(".", "-")[:42].rstrip("-")
        return f"{stem}-{self.short_uid}"

    @property
    def default_runtime_due(self) -> datetime.datetime | None:
        """Until then it must not fail for want of what a default runtime could bring."""
        if self.spec.runtime_ref or self.status.attempt or not self.created:
            return None
        return datetime.datetime.fromisoformat(self.created) + DEFAULT_RUNTIME_DELAY

    @property
    def spec_in_effect(self) -> Spec:
        """With the runtime's grace period, which decides more than how the pods are made."""
        own = self.spec.pod_template.get("spec") or {}
        shared = self.runtime.spec.pod_template.get("spec") if self.runtime else None
        if not (shared and _GRACE in shared and isinstance(own, dict)):
            return self.spec
        pod = self.spec.pod_template | {"spec": {_GRACE: shared[_GRACE]} | own}
        return self.spec.model_copy(update={"pod_template": pod})

    @property
    def takes_default_storage(self) -> bool:
        return self.spec.run_config.storage_path in (None, DEFAULT_STORAGE)

    @property
    def storage_path(self) -> str | None:
        """The spec's own, or the default that the job was given when its pods were chosen."""
        if self.takes_default_storage:
            return self.status.controller.default_storage
        written = self.spec.run_config.storage_path
        return None if written == NO_STORAGE else written

    @classmethod
    def parse(cls, body: Mapping[str, Any]) -> "TrainJob":
        metadata, status = body["metadata"], body.get("status") or {}
        version = status.get("controller", {}).get("version", FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise NewerFormatError(f"its status has format {version}; we know {FORMAT_VERSION}")
        try:
            spec, spec_error = Spec.model_validate(body.get("spec") or {}), None
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            spec, spec_error = Spec(), f"spec.{'.'.join(map(str, first['loc']))}: {first['msg']}"
        stored = Status.model_validate(status)
        if spec_error and _was_accepted(stored, metadata["generation"]):
            raise NewerFormatError(f"it has started, and this version refuses its {spec_error}")
        return cls(
            name=metadata["name"],
            namespace=metadata["namespace"],
            uid=metadata["uid"],
            generation=metadata["generation"],
            resource_version=metadata["resourceVersion"],
            created=metadata.get("creationTimestamp", ""),
            deleting="deletionTimestamp" in metadata,
            labels=metadata.get("labels", {}),
            annotations={
                k: v for k, v in metadata.get("annotations", {}).items() if k != LAST_APPLIED
            },
            spec=spec,
            status=stored,
            spec_error=spec_error,
        )


def _was_accepted(status: Status, generation: int) -> bool:
    """Whether a job is under way with this spec, which an upgrade or a rollback must not end."""
    rewritten = status.state is State.SUSPENDED and generation != status.observed_generation
    return status.attempt > 0 and not status.controller.ending and not rewritten
