"""TrainRuntime and ClusterTrainRuntime, which have one spec, and which of them a job gets."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic
from pydantic import Field

from trainshed_operator.api import limits, rules
from trainshed_operator.api.model import JsonObject, Model
from trainshed_operator.api.rules import Rule
from trainshed_operator.api.runtime_ref import (
    CLUSTER_WIDE,
    NAME_PATTERN,
    NAMESPACED,
    NO_RUNTIME,
    Kind,
    RuntimeRef,
    TakenRuntime,
)
from trainshed_operator.api.spec import EnvVar, RunConfig

Body = Mapping[str, Any]

_CREDENTIALS = "(?i)^[^/]*://[^/]*:.*@|[?].*@|[?&][^=&]*(key|password|secret|sig|signature|token)="
_MOST_NAMED = 5


class Volume(Model):
    claim_name: str = Field(max_length=253, pattern=NAME_PATTERN)
    """A PersistentVolumeClaim in the job's namespace."""
    mount_path: str = Field(max_length=1024, pattern="^/")
    """Where the workers find it."""
    sub_path: str | None = Field(None, min_length=1, max_length=1024)
    """The directory of the claim to mount, if not all of it."""
    read_only: bool | None = None
    """Mount it for reading only."""


class RuntimeSpec(Model):
    """What a job gets where its own spec is silent."""

    default: bool = False
    """Jobs that name no runtime get this one. A namespace's default wins over the cluster's."""
    image: str | None = Field(None, min_length=1, max_length=1024)
    """The workers' image."""
    storage_path: str | None = Field(None, min_length=1, max_length=1024)
    """The default storage, written as a job's runConfig.storagePath. A ClusterTrainRuntime's path
    or URI gets a directory for each namespace."""
    volumes: list[Volume] = Field(default_factory=list, max_length=64)
    """Claims that the workers mount. Other kinds of volume go in podTemplate."""
    env: list[EnvVar] = Field(default_factory=list)
    """Environment variables for the workers."""
    queue: str | None = Field(None, max_length=63, pattern=NAME_PATTERN)
    """The Kueue queue to wait in. Other schedulers' queues go in podTemplate."""
    pod_template: JsonObject = Field(default_factory=dict)
    """A PodTemplateSpec, whose container named trainer is the workers'. The other fields win over
    it."""


SPEC_RULES = [
    *(rule for rule in rules.RULES[RunConfig] if rule.field_path == ".storagePath"),
    Rule(
        f"!has(self.storagePath) || !self.storagePath.matches('{_CREDENTIALS}')",
        "every job's status shows this path: give the credentials in env",
        ".storagePath",
    ),
]
ROOT_RULES = [
    Rule(
        f"self.metadata.name != '{NO_RUNTIME}'",
        f"choose another metadata.name: a job names {NO_RUNTIME} to do without a runtime",
    )
]


class NoRuntimeError(Exception):
    """The job cannot have the runtime that it should. The message says what to do."""


@dataclasses.dataclass(frozen=True, eq=False)
class Runtime:
    taken: TakenRuntime
    spec: RuntimeSpec = dataclasses.field(repr=False)  # it may hold credentials

    @classmethod
    def parse(cls, body: Body, child_prefix: str, *, by_default: bool) -> "Runtime":
        """For the job whose objects have this prefix."""
        kind, name = body["kind"], body["metadata"]["name"]
        try:
            spec = read_spec(body["spec"]).model_copy(update={"default": False})
        except ValueError as error:
            raise NoRuntimeError(f"{kind} {name} is invalid: {error}") from None
        contents = [kind, name, spec.model_dump(mode="json", exclude_defaults=True)]
        digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:8]
        revision = f"{child_prefix}-runtime-{digest}"
        return cls(
            TakenRuntime(kind=kind, name=name, by_default=by_default, revision=revision), spec
        )


def read_spec(written: Body) -> RuntimeSpec:
    """Raises ValueError, which names the field and quotes no value."""
    if limits.is_too_deep(written):
        raise ValueError(f"spec is nested more than {limits.MAX_DEPTH} levels deep")
    if excess := limits.find_excess(written):
        raise ValueError(excess)
    try:
        return RuntimeSpec.model_validate(written)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"spec.{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def kinds_for(ref: RuntimeRef | None) -> tuple[Kind, ...]:
    """Those to look among, the nearest first."""
    return (ref.kind,) if ref and ref.kind else (NAMESPACED, CLUSTER_WIDE)


def choose(ref: RuntimeRef | None, listed: Iterable[Body], namespace: str) -> Body | None:
    """Among the runtimes of the namespace and the cluster. None if no default is among them."""
    listed = list(listed)
    for kind in kinds_for(ref):
        found = {
            body["metadata"]["name"]: body
            for body in listed
            if body["kind"] == kind
            and (body["metadata"]["name"] == ref.name if ref else body["spec"].get("default"))
        }
        if len(found) > 1:
            raise NoRuntimeError(
                f"{len(found)} {kind}s are the default ({_some(found)}): remove spec.default from"
                " all but one, or name one in the job's runtimeRef"
            )
        if found:
            return next(iter(found.values()))
    if ref is None:
        return None
    places = {NAMESPACED: f" in namespace {namespace}", CLUSTER_WIDE: ""}
    sought = " and no ".join(f"{kind} {ref.name}{places[kind]}" for kind in kinds_for(ref))
    others = _some({body["metadata"]["name"] for body in listed})
    raise NoRuntimeError(
        f"there is no {sought}: create it, or name another" + (f" ({others})" if others else "")
    )


def answers(ref: RuntimeRef | None, taken: TakenRuntime) -> bool:
    """Whether a job with this reference could have taken that runtime."""
    return (ref.name == taken.name and taken.kind in kinds_for(ref)) if ref else taken.by_default


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:_MOST_NAMED] + ["..."] * (len(ordered) > _MOST_NAMED))
