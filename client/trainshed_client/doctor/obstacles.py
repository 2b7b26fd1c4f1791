"""What a probe's status says is in its way, which check that belongs to, and what mends it."""

import dataclasses
import math
import re

from trainshed_client.doctor.facts import Body
from trainshed_client.doctor.findings import Check, Finding, Outcome

MOMENT_S = 5.0  # for a controller to catch up, as with a queue or a claim that was just made
SETTLE_S = 15.0  # for a volume to be attached, a pull to be tried again, or an agent to start

NETWORK_POLICY = "docs/concepts/security.md has a NetworkPolicy that does"
REFUSAL_REMEDY = "Correct the option that is named, or meet the policy or the quota that is quoted."
GPU_REMEDY = (
    "Choose an image that fits the nodes' driver, or have an administrator mend the node: see"
    " docs/tasks/use-gpus.md."
)
PEERS_REMEDY = (
    "Allow TCP on all ports between the pods of a job, in NetworkPolicies, a mesh and the nodes'"
    f" firewalls. {NETWORK_POLICY}."
)


@dataclasses.dataclass(frozen=True)
class _Kind:
    pattern: str  # is searched for in "REASON: MESSAGE"
    check: Check
    patience_s: float  # how long it must last to be believed
    remedy: str
    outcome: Outcome = Outcome.FAILED


_WAIT_LONGER = "Try again when there is room, or with a longer --timeout."
# The first that matches applies.
_KINDS = (
    _Kind(
        r"^WaitingForRuntime:",
        Check.PODS,
        MOMENT_S,
        "Name a runtime that exists with --runtime, or have an administrator mend this one.",
    ),
    _Kind(r"^Gpu(Unusable|Unsuited|Unsupported):", Check.PODS, 0, GPU_REMEDY),
    _Kind(
        r"^(SchedulerMissing|Unsupported):|looked at by its scheduler|for Kueue to make",
        Check.QUEUE,
        SETTLE_S,
        "Have an administrator check that it is installed, runs and serves this namespace.",
    ),
    _Kind(
        r"(?i)^Queued:.*(doesn't exist|does not exist|not found|inactive|deactivated|stopped"
        r"|doesn't match|unavailable in|maximum capacity|waiting for a label)",
        Check.QUEUE,
        MOMENT_S,
        "Name a queue of this namespace with --queue (kubectl get localqueues), or have an"
        " administrator create or mend this one.",
    ),
    _Kind(r"^Queued:", Check.QUEUE, math.inf, _WAIT_LONGER, Outcome.UNCHECKED),
    _Kind(
        r"^(PodsRefused|ApiError):",
        Check.PODS,
        MOMENT_S,
        "Have an administrator change the quota or the policy that is quoted, or meet it with"
        " --cpu, --memory, --label or --image.",
    ),
    _Kind(
        r'(?i)has no claim|persistentvolumeclaim "[^"]*" (not found|is being deleted)',
        Check.STORAGE,
        0,
        "Create the claim as ReadWriteMany, or name one that exists.",
    ),
    _Kind(
        r"(?i)persistent ?volume|volume node affinity|ReadWriteOncePod|Failed(Mount|AttachVolume)"
        r"(?!.*(secret|configmap))",
        Check.STORAGE,
        SETTLE_S,
        "See why with kubectl describe pvc. The claim needs a volume or a StorageClass that"
        " offers ReadWriteMany, and the nodes need its driver.",
    ),
    _Kind(
        r"operator cannot reach",
        Check.OPERATOR_TO_POD,
        SETTLE_S,
        "Allow TCP from the operator's pods to that port, in the NetworkPolicies of both"
        f" namespaces and in the nodes' firewalls. {NETWORK_POLICY}.",
    ),
    _Kind(r"^LeaderUnreachable:", Check.POD_TO_POD, 0, PEERS_REMEDY),
    _Kind(
        r"^GaveWay:|Insufficient (?!.*room for only)",
        Check.PODS,
        math.inf,
        _WAIT_LONGER,
        Outcome.UNCHECKED,
    ),
    _Kind(
        r"cannot be scheduled",
        Check.PODS,
        math.inf,  # an autoscaler may be adding a node
        "Have an administrator add nodes that fit, or change the selectors and tolerations of the"
        " runtime or of the chart's podDefaults.",
    ),
    _Kind(
        r"ErrImage|ImagePull|InvalidImageName",
        Check.PODS,
        SETTLE_S,
        "Give --image an image that the nodes can pull, or add imagePullSecrets. The default is"
        " the chart's workerImage.",
    ),
    _Kind(
        r"^PodStuck:",
        Check.PODS,
        SETTLE_S,
        "Create what is missing, or correct the runtime or the chart's podDefaults.",
    ),
)
_ERRORED = _Kind("", Check.PODS, 0, "Look the reason up in docs/tasks/troubleshoot.md.")
_INTERRUPTED = _Kind("", Check.PODS, 0, "Try again.", Outcome.UNCHECKED)
_SLOW = _Kind("", Check.PODS, math.inf, "Try again with a longer --timeout.", Outcome.UNCHECKED)


@dataclasses.dataclass(frozen=True)
class Obstacle:
    finding: Finding
    patience_s: float


def find(status: Body) -> Obstacle:
    """Of a probe that has not returned its report."""
    reason, message = status.get("reason", ""), status.get("message", "")
    said = f"{reason}: {message}"
    has_failed = status.get("state") == "Errored" and reason != "DeadlineExceeded"
    kind = next((kind for kind in _KINDS if re.search(kind.pattern, said)), None)
    if kind is None:
        was_preempted = status.get("lastFailure", {}).get("budget") == "preemption"
        kind = (_INTERRUPTED if was_preempted else _ERRORED) if has_failed else _SLOW
        message = said if has_failed else f"the probe has not finished: {message or 'no news'}"
    # How many pods are ready, and the probe's own budgets, say nothing about the namespace.
    message = re.sub(r"^\d+ of \d+ pods? ready: | \(\w+ is 0\)$", "", message)
    return Obstacle(Finding(kind.check, kind.outcome, message, kind.remedy), kind.patience_s)
