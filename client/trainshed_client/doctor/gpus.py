"""Judges the GPUs: by a probe that held one if that was asked for, or else by what is on offer."""

import collections

from trainshed.protocol import gpus
from trainshed_client.doctor import obstacles
from trainshed_client.doctor.facts import Body, Facts, Trial
from trainshed_client.doctor.findings import Check, Finding, Outcome
from trainshed_operator.api import quantity

_TRY = "--gpu tries one"
_INSTALL = "Have an administrator add nodes with GPUs, and their maker's device plugin or driver."


def judge(facts: Facts, why_untried: str) -> Finding:
    shortage = _find_shortage(facts, facts.operator) if facts.operator else None
    if facts.gpu_trial:
        return _judge_trial(facts.gpu_trial, shortage)
    if facts.wants_gpu:
        return Finding(Check.GPUS, Outcome.UNCHECKED, why_untried)
    offered = _listed(_on_nodes(facts))
    seen = f"the nodes offer {offered}" if offered else "not asked for"
    return shortage or Finding(Check.GPUS, Outcome.SKIPPED, f"{seen}: {_TRY}")


def _judge_trial(trial: Trial, shortage: Finding | None) -> Finding:
    if trial.refusal:
        return Finding(Check.GPUS, Outcome.FAILED, trial.refusal, obstacles.REFUSAL_REMEDY)
    if not trial.report:
        stop = obstacles.find(trial.status).finding
        if shortage and not trial.status.get("attempt"):
            return Finding(
                Check.GPUS, Outcome.FAILED, shortage.message, shortage.remedy, [stop.message]
            )
        return Finding(Check.GPUS, stop.outcome, stop.message, stop.remedy)
    given = f"a pod on {trial.report['nodes'][0]} got {trial.report['gpus']}"
    if doubts := [text for text in trial.status.get("warnings", ()) if "GPUs" in text]:
        is_untried = any("not checked" in text or "hides" in text for text in doubts)
        outcome = Outcome.UNCHECKED if is_untried else Outcome.WARNING
        return Finding(Check.GPUS, outcome, given, obstacles.GPU_REMEDY, doubts)
    return Finding(Check.GPUS, Outcome.PASSED, f"{given}, which fits its driver and its image")


def _find_shortage(facts: Facts, operator: Body) -> Finding | None:
    """Only a warning: jobs may need no GPU, and an autoscaler may add the first node."""
    if operator.get("gpuDeviceClass"):  # such devices are no resource of nodes
        return None
    resource, offered = operator["gpuResource"], _on_nodes(facts)
    for quota in facts.quotas or ():
        most = quota["spec"].get("hard", {}).get(f"requests.{resource}")
        if most is not None and not quantity.parse_quantity(most):
            message = f"the quota {quota['metadata']['name']} allows no {resource}"
            return Finding(Check.GPUS, Outcome.WARNING, message, "Have an administrator raise it.")
    if facts.nodes is None or offered[resource]:
        return None
    if not offered:
        return Finding(Check.GPUS, Outcome.WARNING, f"no node offers {resource}", _INSTALL)
    return Finding(
        Check.GPUS,
        Outcome.WARNING,
        f"jobs ask for {resource}, but the nodes offer {_listed(offered)}",
        "Have an administrator set the chart's gpuResource, or name it in resourcesPerWorker.",
    )


def _on_nodes(facts: Facts) -> collections.Counter[str]:
    configured = [facts.operator["gpuResource"]] if facts.operator else []
    offered: collections.Counter[str] = collections.Counter()
    for node in facts.nodes or ():
        for name, amount in node.get("status", {}).get("allocatable", {}).items():
            if gpus.is_gpu(name, *configured):
                offered[name] += int(quantity.parse_quantity(amount))
    return +offered


def _listed(offered: collections.Counter[str]) -> str:
    return " and ".join(f"{count} {name}" for name, count in sorted(offered.items()))
