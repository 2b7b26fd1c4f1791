"""A TrainJob as it was when it was read."""

import contextlib
import dataclasses
import functools
import re
from typing import Any, TypeVar

import pydantic

from trainshed_client.errors import ClusterError
from trainshed_operator.api.model import Model
from trainshed_operator.api.spec import DEFAULT_STORAGE, NO_STORAGE, Spec
from trainshed_operator.api.status import Status

_Part = TypeVar("_Part", bound=Model)

ENDED_STATES = ("Finished", "Errored", "Aborted")
_OF_DEPLOYERS = re.compile(
    r"fluxcd|argoproj|helm\.sh|kubectl\.|kubernetes\.io/(instance|managed-by)"
)


@dataclasses.dataclass(frozen=True, repr=False)
class Job:
    """`spec` and `status` are parsed on first use: a job that cannot be parsed is still listed."""

    manifest: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Job {self.namespace}/{self.name}: {self.state or 'not seen by the operator yet'}>"

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"]["uid"])

    @property
    def raw_spec(self) -> dict[str, Any]:
        """Unlike `spec`, also for a job that is Errored because its spec cannot be read."""
        return self.manifest.get("spec") or {}

    @property
    def raw_status(self) -> dict[str, Any]:
        return self.manifest.get("status") or {}

    @property
    def state(self) -> str | None:
        """None until the operator has seen the job."""
        return self.raw_status.get("state")

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED_STATES

    @property
    def metrics(self) -> dict[str, Any]:
        """What rank 0 has reported or logged. What reads as a number in the status is one here."""
        return {name: as_number(text) for name, text in self.raw_status.get("metrics", {}).items()}

    @property
    def storage_path(self) -> str | None:
        """The spec's own, or the runtime's or the cluster's default once the job has taken it."""
        written = self._written_storage
        if written in (None, DEFAULT_STORAGE):
            written = self.raw_status.get("controller", {}).get("defaultStorage")
        return None if written == NO_STORAGE else written

    @property
    def run_name(self) -> str:
        """The directory under `storage_path` that has its working directory and its record."""
        return str(self.raw_spec.get("runConfig", {}).get("name") or f"{self.name}-{self.uid[:6]}")

    @property
    def own_labels(self) -> dict[str, str]:
        """Without those by which a deployment tool knows what it has made."""
        return without_deployers(self.manifest.get("metadata", {}).get("labels") or {})

    @property
    def requires_default_storage(self) -> bool:
        return self._written_storage == DEFAULT_STORAGE

    @property
    def lacks_storage(self) -> bool:
        """Whether it does not start, for want of a default storage.

        A job that did without storage has the same reason if its program reports a checkpoint.
        """
        is_refused = self.raw_status.get("reason") == "StorageNotConfigured"
        return is_refused and self.requires_default_storage

    @property
    def lacks_runtime(self) -> bool:
        """Whether it waits for a runtime that is missing or invalid. Its message says which."""
        return self.raw_status.get("reason") == "WaitingForRuntime"

    @property
    def _written_storage(self) -> str | None:
        path: str | None = self.raw_spec.get("runConfig", {}).get("storagePath")
        return path

    @property
    def is_observed(self) -> bool:
        """Whether the status reflects the latest edit."""
        seen = self.raw_status.get("observedGeneration", -1)
        return bool(seen >= self.manifest["metadata"]["generation"])

    @functools.cached_property
    def spec(self) -> Spec:
        return self._parse(Spec, "spec", self.raw_spec)

    @functools.cached_property
    def status(self) -> Status:
        return self._parse(Status, "status", self.raw_status)

    def _parse(self, model: type[_Part], part: str, value: dict[str, Any]) -> _Part:
        try:
            return model.model_validate(value)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            field = ".".join([part, *map(str, first["loc"])])
            raise ClusterError(
                f"cannot read {field} of job {self.name} ({first['msg']}): this client may be older"
                " than the operator"
            ) from None


def without_deployers(entries: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not _OF_DEPLOYERS.search(key)}


def as_number(text: str) -> int | float | str:
    if "_" in text:  # Python would read the tag 2024_01_05 as a number
        return text
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text
