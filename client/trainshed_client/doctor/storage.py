"""Judges the storage: there is some, it binds, can hold a run, and is shared between nodes."""

from trainshed.protocol import redaction
from trainshed_client.doctor.facts import Facts
from trainshed_client.doctor.findings import Check, Finding, Outcome
from trainshed_operator.api.spec import NO_STORAGE

_SHARE = "Use a ReadWriteMany claim on a network filesystem, or an object store."
_OTHER_KIND = "Choose storage that meets docs/concepts/checkpoints.md, under Storage."
_OF_BUCKET = "Check the bucket's name, and give the pods credentials that may write and delete."
_REMEDIES = {
    "StorageUnwritable": (
        "Make the directory writable for the pods' user, by its owner or its mode. An fsGroup does"
        " that too, but not on NFS or a hostPath."
    ),
    "StorageFull": "Free some space, or raise the volume's size or the quota.",
    "StorageUnreachable": "Check the endpoint, and allow the pods' traffic to it.",
}


def judge(facts: Facts, obstacle: Finding | None, why_untried: str) -> list[Finding]:
    """`obstacle` is a volume that has kept the probe from starting."""
    storage = _judge_use(facts, obstacle, why_untried)
    if storage.outcome is Outcome.PASSED:
        return [storage, _judge_sharing(facts)]
    outcome = Outcome.SKIPPED if storage.outcome is Outcome.SKIPPED else Outcome.UNCHECKED
    message = "the storage does not work" if storage.outcome is Outcome.FAILED else storage.message
    return [storage, _judge_modes(facts) or Finding(Check.SHARED_STORAGE, outcome, message)]


def _judge_use(facts: Facts, obstacle: Finding | None, why_untried: str) -> Finding:
    def found(outcome: Outcome, message: str, remedy: str | None = None) -> Finding:
        return Finding(Check.STORAGE, outcome, message, remedy)

    if facts.manifest["spec"]["runConfig"].get("storagePath") == NO_STORAGE:
        return found(Outcome.SKIPPED, "you have asked for no storage")
    if facts.request and facts.request.status.get("reason") == "StorageNotConfigured":
        return found(
            Outcome.FAILED,
            "jobs have no storage, so what they write would end with their pods",
            "Give --storage pvc://CLAIM or s3://BUCKET/DIR, or have an administrator set one in"
            " the namespace's runtime or the chart's defaultStorage.",
        )
    path = redaction.without_credentials(facts.storage_path or "")
    if facts.claim == {}:
        return found(
            Outcome.FAILED,
            f"storage is {path}, and there is no claim {facts.claim_name}",
            "Create the claim as ReadWriteMany, or give --storage one that exists.",
        )
    if obstacle:
        phase = (facts.claim or {}).get("status", {}).get("phase", "Bound")
        state = "cannot be mounted" if phase == "Bound" else f"is not bound, but {phase}"
        return found(Outcome.FAILED, f"{path} {state}: {obstacle.message}", obstacle.remedy)
    report = facts.trial.report if facts.trial else None
    if not report or "storage" not in report:
        return found(Outcome.UNCHECKED, why_untried)
    fault = report["storage"]
    if not fault:
        return found(Outcome.PASSED, f"each pod opened a run in {path}, wrote to it and removed it")
    remedy = _REMEDIES.get(fault["reason"], _OTHER_KIND)
    if fault["reason"] == "StorageUnwritable" and not path.startswith(("pvc://", "file://", "/")):
        remedy = _OF_BUCKET
    return found(Outcome.FAILED, f"{path}: {fault['message']}", remedy)


def _judge_sharing(facts: Facts) -> Finding:
    assert facts.trial
    assert facts.trial.report
    nodes, fault = sorted(set(facts.trial.report["nodes"])), facts.trial.report["sharing"]
    where = " and ".join(nodes)
    if fault:
        message = f"the pods on {where} do not see each other's files"
        return Finding(Check.SHARED_STORAGE, Outcome.FAILED, message, _SHARE, [fault["message"]])
    if len(nodes) > 1:
        message = f"the pods on {where} see each other's files"
        return Finding(Check.SHARED_STORAGE, Outcome.PASSED, message)
    return _judge_modes(facts) or on_one_node(facts, Check.SHARED_STORAGE, where)


def _judge_modes(facts: Facts) -> Finding | None:
    modes = (facts.claim or {}).get("spec", {}).get("accessModes", [])
    if not modes or "ReadWriteMany" in modes or _has_one_node(facts):
        return None
    message = f"claim {facts.claim_name} is {' and '.join(modes)}, so only one node can write to it"
    return Finding(Check.SHARED_STORAGE, Outcome.FAILED, message, _SHARE)


def on_one_node(facts: Facts, check: Check, node: str) -> Finding:
    """For a check that has worked, but is about more than one node."""
    if _has_one_node(facts):
        return Finding(check, Outcome.PASSED, f"it works on {node}, which is the only node")
    message = f"it works within {node}, but no other node took a pod of the probe"
    return Finding(check, Outcome.UNCHECKED, message, "Try again when two nodes have room.")


def _has_one_node(facts: Facts) -> bool:
    return facts.nodes is not None and len(facts.nodes) == 1
