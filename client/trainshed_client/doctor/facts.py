"""What has been seen of a namespace. None stands for what could not be read, or was not tried."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from trainshed_client.doctor.rights import Right
from trainshed_client.job import Job

Body = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """One probe job, as it was when the waiting ended."""

    job: Job | None = None
    refusal: str | None = None  # why there is no job
    waited_s: float = 0
    pods: Sequence[Body] = ()

    @property
    def status(self) -> Body:
        return self.job.raw_status if self.job else {}

    @property
    def report(self) -> Body | None:
        """What the probe's program has returned."""
        returned = self.status.get("returnValue")
        return returned if isinstance(returned, dict) else None


@dataclasses.dataclass(kw_only=True)
class Facts:
    namespace: str
    manifest: Body  # of the probe, as the options have made it
    wants_gpu: bool = False
    client_version: str
    client_fields: frozenset[str]

    has_crd: bool | None = None
    crd_fields: frozenset[str] | None = None
    rights: Mapping[Right, bool | None] = dataclasses.field(default_factory=dict)
    nodes: Sequence[Body] | None = None
    quotas: Sequence[Body] | None = None
    limit_ranges: Sequence[Body] | None = None
    claim: Body | None = None  # the storage's, and empty if there is no such claim

    request: Trial | None = None  # which only asks the operator about itself and its defaults
    trial: Trial | None = None
    trial_without_storage: Trial | None = None  # made if volumes have kept the first from starting
    gpu_trial: Trial | None = None

    @property
    def operator(self) -> Body | None:
        status = self.request.status if self.request else {}
        described: Body | None = status.get("controller", {}).get("operator")
        return described

    @property
    def storage_path(self) -> str | None:
        return self.request.job.storage_path if self.request and self.request.job else None

    @property
    def claim_name(self) -> str | None:
        scheme, _, rest = (self.storage_path or "").partition("://")
        return rest.partition("/")[0] if scheme == "pvc" else None
