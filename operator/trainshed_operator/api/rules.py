"""The CEL rules with which the API server refuses a contradictory spec or a forbidden edit."""

import dataclasses
from collections.abc import Iterator
from typing import cast

from trainshed_operator.api.limits import MAX_FILES_BYTES, MAX_PODS, USE_A_VOLUME
from trainshed_operator.api.model import Model
from trainshed_operator.api.pod_failure_policy import OnExitCodes
from trainshed_operator.api.spec import (
    FRAMEWORKS,
    BackendConfig,
    Code,
    Dependencies,
    Git,
    Resources,
    RunConfig,
    ScalingConfig,
    Spec,
)

# Every other field of the spec is fixed once the workers have started, except while suspended.
ALWAYS_EDITABLE = (
    "suspend",
    "abort",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
    "scalingConfig.numWorkers",
    "scalingConfig.minWorkers",
    "scalingConfig.maxWorkers",
    "scalingConfig.sparePods",
    "runConfig.failureConfig",
    "podFailurePolicy",
)
NEVER_EDITABLE = ("runConfig.name", "runConfig.storagePath")
EDITABLE_UNTIL_START = ("runtimeRef",)

_UNSTARTED = (
    "(oldSelf.?status.?attempt.orValue(0) == 0 && !oldSelf.?status.?completionTime.hasValue())"
)
_AT_REST = f"{_UNSTARTED} || oldSelf.?status.?state.orValue('') == 'Suspended'"
_GROUP_SIZE = "self.?backendConfig.?workersPerReplicaGroup"
_MAX_WORKERS = "self.?scalingConfig.?maxWorkers"
_RELATIVE = "write it as a relative path, with no '..'"
_ANEW = "delete the job and apply it anew"


def _is_import_path(value: str) -> str:
    return rf"({value}.matches('^[^\\s:/]+:[^\\s:/]+$') && !{value}.contains('.py:'))"


def _is_relative(value: str) -> str:
    return f"!{value}.matches('^/|(^|/)[.][.](/|$)')"


@dataclasses.dataclass(frozen=True)
class Rule:
    rule: str
    message: str
    field_path: str | None = None


RULES: dict[type[Model], list[Rule]] = {
    Spec: [
        Rule(
            "has(self.trainLoopPerWorker) != has(self.command)",
            "set exactly one of trainLoopPerWorker (module:function) and command",
        ),
        Rule(
            f"!has(self.trainLoopPerWorker) || {_is_import_path('self.trainLoopPerWorker')}",
            "write it as module:function, such as train:train_func for train_func in train.py",
            ".trainLoopPerWorker",
        ),
        Rule(
            "has(self.command) || self.?launch.orValue('PerWorker') == 'PerWorker'",
            "PerPod is for a command: remove launch, since a function runs once per worker",
            ".launch",
        ),
        Rule(
            "!has(self.command) || !has(self.trainLoopConfig)",
            "only trainLoopPerWorker is given trainLoopConfig: pass a command's settings as"
            " arguments or in env",
            ".trainLoopConfig",
        ),
        Rule(
            # In characters: the API server prices a conversion to bytes too high.
            "!has(self.files) || size(self.files) == 0"
            f" || self.files.map(name, size(self.files[name])).sum() <= {MAX_FILES_BYTES}",
            f"the files may take at most {MAX_FILES_BYTES} bytes in all: {USE_A_VOLUME}",
            ".files",
        ),
        Rule(
            "!self.?code.?snapshot.hasValue()"
            " || self.?runConfig.?storagePath.orValue('') != 'none'",
            "a snapshot is in the job's storage: give runConfig.storagePath",
            ".code.snapshot",
        ),
        Rule(
            f"!has(self.datasets) || self.datasets.all(k, {_is_import_path('self.datasets[k]')})",
            "write each as module:function, naming a function that returns a Ray Dataset",
            ".datasets",
        ),
        Rule(
            "!has(self.datasets) || size(self.datasets) == 0 || self.?startRay.orValue(true)",
            "datasets need Ray: remove startRay, or remove datasets",
            ".startRay",
        ),
        Rule(
            "!has(self.datasetConfig) || has(self.datasets) || self.?startRay.orValue(false)",
            "there is no dataset to configure: add datasets, or startRay for a script's own",
            ".datasetConfig",
        ),
        Rule(
            "!has(self.datasets) || !has(self.datasetConfig)"
            " || !has(self.datasetConfig.datasetsToSplit) || has(self.command)"
            " || self.datasetConfig.datasetsToSplit.all(name, name in self.datasets)",
            "list only names that are in datasets",
            ".datasetConfig.datasetsToSplit",
        ),
        Rule(
            f"!{_GROUP_SIZE}.hasValue() || {_GROUP_SIZE}.value()"
            " % self.?scalingConfig.?workersPerPod.orValue(1) == 0",
            "a replica group is made of whole pods: use a multiple of workersPerPod",
            ".backendConfig.workersPerReplicaGroup",
        ),
        Rule(
            f"!{_MAX_WORKERS}.hasValue() || !{_GROUP_SIZE}.hasValue()"
            f" || {_GROUP_SIZE}.value() == self.?scalingConfig.?workersPerPod.orValue(1)",
            "an elastic job changes by single pods, so each must be a whole replica group: remove"
            " workersPerReplicaGroup, or use numWorkers",
            ".backendConfig.workersPerReplicaGroup",
        ),
        Rule(
            f"{_MAX_WORKERS}.hasValue()"
            f" || self.?scalingConfig.?numWorkers.orValue(1) % {_GROUP_SIZE}.orValue(1) == 0",
            "make numWorkers (1 if unset) a multiple of workersPerReplicaGroup",
            ".backendConfig.workersPerReplicaGroup",
        ),
        Rule(
            "self.?backendConfig.?lighthouseKwargs.?minReplicas.orValue(0)"
            f" * {_GROUP_SIZE}.orValue(self.?scalingConfig.?workersPerPod.orValue(1))"
            " <= self.?scalingConfig.?minWorkers"
            ".orValue(self.?scalingConfig.?numWorkers.orValue(1))",
            "the job may have fewer replica groups than that, and would never reach a quorum: lower"
            " minReplicas, or raise numWorkers or minWorkers",
            ".backendConfig.lighthouseKwargs.minReplicas",
        ),
        Rule(
            "self.?backendConfig.?framework.orValue('') != 'torchft'"
            " || (!self.?startRay.orValue(false)"
            " && (!has(self.datasets) || size(self.datasets) == 0))",
            "a Ray cluster cannot outlive the loss of a replica group: remove datasets and"
            " startRay, or use framework torch",
            ".backendConfig.framework",
        ),
    ],
    Code: [Rule("has(self.snapshot) != has(self.git)", "set exactly one of snapshot and git")],
    OnExitCodes: [
        Rule(
            "self.operator != 'In' || !(0 in self.values)",
            "0 is no failure, so no rule applies to it: remove it",
            ".values",
        ),
    ],
    Git: [
        Rule(
            "!self.url.matches('^https?://[^/]*:[^/]*@')",
            "anyone who reads the job would see that password: put it in a Secret, and give"
            " secretName",
            ".url",
        ),
        Rule(
            "!has(self.revision) || !self.revision.matches('^[-+]|[:*[:space:]]')",
            "name one branch, tag or commit",
            ".revision",
        ),
        Rule(f"!has(self.directory) || {_is_relative('self.directory')}", _RELATIVE, ".directory"),
    ],
    Dependencies: [
        Rule(
            f"!has(self.requirements) || {_is_relative('self.requirements')}",
            _RELATIVE,
            ".requirements",
        ),
    ],
    ScalingConfig: [
        Rule(
            "has(self.minWorkers) == has(self.maxWorkers)",
            "an elastic job needs both minWorkers and maxWorkers: set the other, or use numWorkers",
        ),
        Rule(
            "!has(self.numWorkers) || !(has(self.minWorkers) || has(self.maxWorkers))",
            "set numWorkers for a fixed size, or minWorkers and maxWorkers, but not both",
        ),
        Rule(
            "!has(self.maxWorkers) || self.?minWorkers.orValue(0) <= self.maxWorkers",
            "minWorkers is above maxWorkers: lower it, or raise maxWorkers",
            ".minWorkers",
        ),
        Rule(
            "has(self.maxWorkers)"
            " || self.?numWorkers.orValue(1) % self.?workersPerPod.orValue(1) == 0",
            "make numWorkers (1 if unset) a multiple of workersPerPod",
        ),
        Rule(
            "self.?minWorkers.orValue(0) % self.?workersPerPod.orValue(1) == 0"
            " && self.?maxWorkers.orValue(0) % self.?workersPerPod.orValue(1) == 0",
            "a job grows by whole pods: make minWorkers and maxWorkers multiples of workersPerPod",
        ),
        Rule(
            "self.?maxWorkers.orValue(self.?numWorkers.orValue(1))"
            f" <= {MAX_PODS} * self.?workersPerPod.orValue(1)",
            f"a job may have at most {MAX_PODS} pods: raise workersPerPod, or ask for fewer"
            " workers",
        ),
        Rule(
            "self.?useGpu.orValue(false) || double(self.?resourcesPerWorker.?GPU.orValue(0.0))"
            " == 0.0",
            "resourcesPerWorker asks for a GPU: set useGpu to true, or remove GPU",
            ".useGpu",
        ),
        Rule(
            "!self.?useGpu.orValue(false) || double(self.?resourcesPerWorker.?GPU.orValue(1.0))"
            " > 0.0",
            "resourcesPerWorker.GPU is 0: set useGpu to false, or ask for at least one GPU",
            ".useGpu",
        ),
        Rule(
            "self.?useGpu.orValue(false) || !has(self.gpuDeviceClass)",
            "gpuDeviceClass asks for a GPU: set useGpu to true, or remove it",
            ".useGpu",
        ),
        Rule(
            "self.?placementStrategy.orValue('PACK') != 'STRICT_SPREAD'"
            " || self.?workersPerPod.orValue(1) == 1",
            "STRICT_SPREAD puts each worker on a node of its own: remove workersPerPod, or use"
            " SPREAD",
            ".placementStrategy",
        ),
    ],
    Resources: [
        Rule(
            "!has(self.GPU) || double(self.GPU) == double(int(self.GPU))",
            "Kubernetes cannot give out a fraction of a GPU: ask for a whole number, or for a MIG"
            " or time-slicing resource by its own name",
            ".GPU",
        ),
    ],
    BackendConfig: [
        Rule(
            f"!has(self.framework) || self.framework in {list(FRAMEWORKS)}"
            f" || {_is_import_path('self.framework')}",
            f"use one of {', '.join(FRAMEWORKS)}, or your own BackendConfig as module:Class",
            ".framework",
        ),
        Rule(
            "!has(self.backend) || self.?framework.orValue('torch') in ['torch', 'torchft']",
            "only torch has a choice of backends: remove backend, or use framework torch",
            ".backend",
        ),
        Rule(
            "!(has(self.workersPerReplicaGroup) || has(self.lighthouseKwargs))"
            " || self.?framework.orValue('') == 'torchft'",
            "only torchft has replica groups: use it, or remove workersPerReplicaGroup and"
            " lighthouseKwargs",
            ".framework",
        ),
    ],
    RunConfig: [
        Rule(
            "!has(self.name) || !(self.name.contains('/') || self.name in ['.', '..'])",
            "the name becomes a directory: leave out '/', and do not use '.' or '..'",
            ".name",
        ),
        Rule(
            "!has(self.storagePath)"
            " || self.storagePath.matches('^(/|[a-z][a-z0-9+.-]*://.|(default|none)$)')",
            "use pvc://claim/dir, an absolute path on a mounted volume, a URI such as s3://b/dir,"
            " or the word default or none",
            ".storagePath",
        ),
        Rule(
            "!has(self.keepPaths)"
            " || self.keepPaths.all(p, !p.matches('^!?(/|$)|(^!?|/)[.][.](/|$)'))",
            "write each relative to the working directory, with no '..'",
            ".keepPaths",
        ),
        Rule(
            "!has(self.storagePath) || !self.storagePath.startsWith('pvc://')"
            " || (self.storagePath.matches('^pvc://[a-z0-9][a-z0-9.-]*(/|$)')"
            " && !(self.storagePath + '/').contains('/../'))",
            "write it as pvc://claim/dir, with the claim's name in lower case and no '..'",
            ".storagePath",
        ),
        Rule(
            f"!has(self.callbacks) || self.callbacks.all(c, {_is_import_path('c')})",
            "write each as module:name, such as hooks:Notify for Notify in hooks.py",
            ".callbacks",
        ),
    ],
}


def root_rules() -> Iterator[Rule]:
    """Rules for the whole object: only they can see the name and the status."""
    yield Rule(
        "size(self.metadata.name) <= 63",
        "shorten metadata.name to 63 characters: it becomes a label on the pods",
    )
    for path in _fixed_fields(Spec):
        unchanged = _unchanged(f"spec.{path}")
        if path in NEVER_EDITABLE:
            yield Rule(unchanged, f"can never be changed: {_ANEW}", f".spec.{path}")
        elif path in EDITABLE_UNTIL_START:
            yield Rule(
                f"{_UNSTARTED} || {unchanged}",
                f"cannot be changed once the job has started or ended: {_ANEW}",
                f".spec.{path}",
            )
        else:
            yield Rule(
                f"{_AT_REST} || {unchanged}",
                f"cannot be changed once the job has started or ended: {_ANEW} or, if it has not"
                " ended, set suspend and wait until it is Suspended",
                f".spec.{path}",
            )


def _unchanged(path: str) -> str:
    """Spelled out with has(): the API server prices a comparison of optionals as unbounded."""
    parts = path.split(".")
    steps = [".".join(parts[:length]) for length in range(2, len(parts) + 1)]
    new, old = (
        " && ".join(f"has({root}.{step})" for step in steps) for root in ("self", "oldSelf")
    )
    return f"({new} ? {old} && self.{path} == oldSelf.{path} : !({old}))"


def _fixed_fields(model: type[Model], prefix: str = "") -> Iterator[str]:
    """Each field that is not always editable. A field that is added later is fixed by default."""
    for field in model.model_fields.values():
        path = f"{prefix}{field.alias}"
        if any(other.startswith(f"{path}.") for other in ALWAYS_EDITABLE):
            yield from _fixed_fields(cast(type[Model], field.annotation), f"{path}.")
        elif path not in ALWAYS_EDITABLE:
            yield path
