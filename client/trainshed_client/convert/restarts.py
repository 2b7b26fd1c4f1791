"""Others limit restarts in up to three places, and a TrainJob in one."""

import dataclasses

from trainshed_client.convert import job
from trainshed_client.convert.pods import Pod
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import FieldPath
from trainshed_operator.api import names

_FIRST_SIGNAL = 128


@dataclasses.dataclass(frozen=True)
class Limit:
    source: Source
    path: FieldPath
    count: int


def take(source: Source, path: FieldPath) -> list[Limit]:
    count = job.count(source, path, 0)
    return [] if count is None else [Limit(source, path, count)]


def carry(spec: job.Manifest, limits: list[Limit]) -> int | None:
    """The highest becomes maxFailures."""
    if not limits:
        return None
    highest = max(limits, key=lambda limit: limit.count)
    for limit in limits:
        if limit is not highest:
            message = f"its limit of {limit.count} gives way to one for all: {highest.count}"
            limit.source.note(limit.path, f"{message}, in maxFailures")
    set_limit(spec, highest.count)
    return highest.count


def set_limit(spec: job.Manifest, count: int) -> None:
    job.put(spec, "runConfig.failureConfig.maxFailures", count)


def carry_to_starts(spec: job.Manifest, pod: Pod, backoff: list[Limit]) -> None:
    """A backoffLimit also counts the pods that an init container or a sidecar has failed."""
    for limit in backoff if pod.has_other_containers else ():
        job.put(spec, "runConfig.failureConfig.maxStartFailures", limit.count)


def only_after_signals(spec: job.Manifest) -> None:
    """Kubeflow's restartPolicy ExitCode."""
    codes = {"operator": "In", "values": list(range(1, _FIRST_SIGNAL))}
    rule = {"action": "FailJob", "onExitCodes": {"containerName": names.TRAINER_CONTAINER, **codes}}
    spec["podFailurePolicy"] = {"rules": [rule]}


def carry_rules(source: Source, path: FieldPath, spec: job.Manifest, pod: Pod) -> None:
    """Those of a Job's podFailurePolicy that are about exit codes."""
    rules = []
    for rule in source.items((*path, "rules")):
        if codes := source.peek((*rule, "onExitCodes"), dict):
            source.take((*rule, "onExitCodes"), dict)
            if codes.get("containerName") == pod.main.get("name"):
                codes["containerName"] = names.TRAINER_CONTAINER
            rules.append({"action": source.take((*rule, "action"), str), "onExitCodes": codes})
    job.put(spec, "podFailurePolicy.rules", rules)
