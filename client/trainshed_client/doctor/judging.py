"""From the facts to one finding for each check. A check passes only on evidence that it worked."""

import dataclasses

from trainshed_client.doctor import gpus, installation, obstacles, rights, storage
from trainshed_client.doctor.facts import Facts, Trial
from trainshed_client.doctor.findings import Check, Finding, Outcome
from trainshed_operator.api import names, quantity
from trainshed_operator.api.names import QUEUE_LABEL
from trainshed_operator.workers.manifests import template

_OF_THE_WAY = (Check.QUEUE, Check.PODS, Check.OPERATOR_TO_POD, Check.POD_TO_POD)
_LEAST_MEMORY_BYTES = 2**30  # below it, a worker with torch hardly starts
_MTU_REMEDY = "Have an administrator check that the pod network's MTU fits the nodes' network."


def judge(facts: Facts) -> list[Finding]:
    trial = facts.trial_without_storage or facts.trial
    stop = _find_stop(facts, trial)
    why = _why_stopped(facts, stop)
    way = {check: Finding(check, Outcome.UNCHECKED, why) for check in _OF_THE_WAY}
    way |= {one.check: one for one in _judge_way(facts, trial)} if trial else {}
    way |= {stop.check: stop} if stop else {}
    # If a volume holds the probe up without the storage too, it is another volume.
    mount = None
    if facts.trial and facts.trial_without_storage and not is_held_by_volume(trial):
        mount = obstacles.find(facts.trial.status).finding
    return [
        installation.judge_crd(facts),
        installation.judge_operator(facts),
        rights.judge(facts.namespace, facts.rights),
        *way.values(),
        *storage.judge(facts, mount, why),
        gpus.judge(facts, why),
    ]


def is_held_by_volume(trial: Trial | None) -> bool:
    return bool(trial and obstacles.find(trial.status).finding.check is Check.STORAGE)


def _find_stop(facts: Facts, trial: Trial | None) -> Finding | None:
    """What has kept the probe from returning its report, if that is a check's own finding."""
    last = trial or facts.request
    if not last or last.report:
        return None
    if last.refusal:
        return Finding(Check.PODS, Outcome.FAILED, last.refusal, obstacles.REFUSAL_REMEDY)
    if not (trial or is_invalid(last)):
        return None
    stop = obstacles.find(last.status).finding
    return dataclasses.replace(stop, check=Check.PODS) if stop.check is Check.STORAGE else stop


def is_invalid(request: Trial) -> bool:
    """Whether the operator has said that it would run no such job."""
    status = request.status
    return status.get("state") == "Errored" and status.get("reason") != "StorageNotConfigured"


def _why_stopped(facts: Facts, stop: Finding | None) -> str:
    if stop:
        return f"the probe did not get past the check {stop.check}"
    if facts.request and facts.request.job:
        return "no probe can run without an operator that answers and fits"
    return installation.why_unasked(facts)


def _judge_way(facts: Facts, trial: Trial) -> list[Finding]:
    """What the probe has shown to work, as far as it came."""
    status, found = trial.status, []
    has_begun = bool(status.get("attempt"))  # which takes an answer from every agent
    is_unreached = obstacles.find(status).finding.check is Check.OPERATOR_TO_POD
    has_pods = has_begun or is_unreached
    if has_pods or any(pod["spec"].get("nodeName") for pod in trial.pods):
        found.append(_judge_queue(facts, trial))
    if has_pods:
        message = f"pods are admitted, and start from {status.get('image')}"
        if runtime := status.get("runtime"):
            message += f" under {runtime['kind']} {runtime['name']}"
        found.append(_judge_limits(facts, message))
    if has_begun:
        message = "the operator reached the agent in each pod"
        found.append(Finding(Check.OPERATOR_TO_POD, Outcome.PASSED, message))
    if trial.report:
        found.append(_judge_peers(facts, trial.report["nodes"], trial.report["peers"]))
    return found


def _judge_limits(facts: Facts, started: str) -> Finding:
    """The probe names its memory, and so never meets the default."""
    for limit_range in facts.limit_ranges or ():
        for limits in limit_range["spec"].get("limits") or ():
            memory = limits.get("default", {}).get("memory")
            if memory and quantity.parse_quantity(memory) < _LEAST_MEMORY_BYTES:
                name = limit_range["metadata"]["name"]
                return Finding(
                    Check.PODS,
                    Outcome.WARNING,
                    f"{started}, but by the LimitRange {name}, a pod whose job names no memory is"
                    f" killed at {memory}",
                    "Give each job --memory, or request memory in the namespace's runtime.",
                )
    return Finding(Check.PODS, Outcome.PASSED, started)


def _judge_queue(facts: Facts, trial: Trial) -> Finding:
    """Only the pods tell of every kind of queue, but the user may be unable to read them."""
    metadata = trial.pods[0]["metadata"] if trial.pods else facts.manifest["metadata"]
    defaults = template.peek(trial.status, "controller", "podDefaults", "template", "metadata")
    if queue := (defaults.get("labels", {}) | metadata.get("labels", {})).get(QUEUE_LABEL):
        return Finding(Check.QUEUE, Outcome.PASSED, f"Kueue's queue {queue} admitted the probe")
    if groups := metadata.get("annotations", {}).get(names.GROUPS_ANNOTATION):
        message = f"the gang scheduler {groups.partition('=')[0]} placed the probe"
        return Finding(Check.QUEUE, Outcome.PASSED, message)
    return Finding(Check.QUEUE, Outcome.SKIPPED, "no queue was named, and none held the probe back")


def _judge_peers(facts: Facts, nodes: list[str], fault: dict[str, str] | None) -> Finding:
    if fault:
        remedy = _MTU_REMEDY if fault["reason"] == "BrokenPipe" else obstacles.PEERS_REMEDY
        return Finding(Check.POD_TO_POD, Outcome.FAILED, fault["message"], remedy)
    if len(set(nodes)) == 1:
        return storage.on_one_node(facts, Check.POD_TO_POD, nodes[0])
    message = f"the pods on {' and '.join(sorted(nodes))} reach each other"
    return Finding(Check.POD_TO_POD, Outcome.PASSED, message)
