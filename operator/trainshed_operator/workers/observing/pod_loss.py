"""Why a pod is of no further use, and whose fault that is."""

import dataclasses
import re
import signal
from collections.abc import Mapping
from typing import Any

from trainshed.protocol import job as pod_layout
from trainshed.protocol import redaction
from trainshed_operator.api import names
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import Loss
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.workers.manifests import secret_sources

Body = Mapping[str, Any]

# The kubelet's three wordings for a pod over a storage limit of its own.
_OWN_STORAGE_LIMIT = re.compile(
    "exceeds the total limit of containers|exceeded its local ephemeral storage limit"
    "|Usage of EmptyDir volume .* exceeds the limit"
)
_CANNOT_EXECUTE = re.compile(r'exec: "(?P<program>[^"]*)"')
_SHELL_CANNOT_EXECUTE = (126, 127)
# The agent's own termination messages, which hold no secret.
_AGENT_MESSAGE = re.compile(
    "trainshed needs Python|the trainshed agent cannot|processes of the last attempt were alive"
)
_KEY = re.compile(
    r"(?<![:/\w])[0-9a-f]{64}\b"
)  # the job's key, but not a digest or a container's id
_WITHHELD = "its message may show a Secret: see kubectl describe pod, and the pod's log"

_DISRUPTIONS = {
    "EvictionByEvictionAPI": ("Evicted", "was evicted"),
    "TerminationByKubelet": ("Evicted", "was evicted by its node"),
    "PreemptionByScheduler": ("Preempted", "was preempted by a pod of higher priority"),
    "DeletionByTaintManager": ("NodeLost", "was evicted from a tainted or unreachable node"),
    "DeletionByPodGC": ("NodeLost", "was deleted because its node is gone"),
}
_UNHEALTHY_NODE = ("TerminationByKubelet", "DeletionByTaintManager", "DeletionByPodGC")
# The kubelet's, for a pod that it ends as its node shuts down, and for one that it then turns away.
_SHUTDOWN_REASONS = ("Terminated", "NodeShutdown")

NODE_SILENT = Loss(
    Budget.PREEMPTION, Reason.NODE_LOST, "is on a node that has gone silent", blames_node=True
)


def find(pod: Body, trainer_exit: Body | None) -> Loss | None:
    status = pod.get("status", {})
    reason, message = status.get("reason", ""), status.get("message", "")
    if trainer_exit and trainer_exit.get("reason") == "OOMKilled":
        return Loss(Budget.WORKER, "OOMKilled", "ran out of memory (OOMKilled)")
    if reason == "Evicted" and _OWN_STORAGE_LIMIT.search(message):
        return Loss(Budget.WORKER, "Evicted", f"was evicted: {message}")
    if reason in _SHUTDOWN_REASONS and status.get("phase") == "Failed":
        summary = "was ended by its node's shutdown"
        return Loss(Budget.PREEMPTION, Reason.NODE_SHUTDOWN, summary, message, blames_node=True)
    if disruption := _disruption(pod):
        return disruption
    if reason == "DeadlineExceeded":
        return Loss(Budget.WORKER, reason, "outlived its template's activeDeadlineSeconds")
    if reason and status.get("phase") == "Failed":  # the kubelet's doing: pressure, or admission
        budget = Budget.PREEMPTION if trainer_exit else Budget.CONTROLLER
        return Loss(budget, reason, f"was turned away by its node: {message}")
    if status.get("phase") == "Failed" and (failed := _failed_init_container(pod)):
        return failed
    if trainer_exit:
        final = status.get("phase") in ("Failed", "Succeeded")
        if final and trainer_exit["exitCode"] == 128 + signal.SIGTERM and _is_probed(pod):
            summary = "was sent SIGTERM, probably because its liveness or startup probe failed"
            return Loss(Budget.WORKER, "ProbeFailed", summary)
        return _of_trainer_exit(trainer_exit, _termination_message(pod, trainer_exit), final)
    if status.get("phase") in ("Failed", "Succeeded"):
        return Loss(Budget.PREEMPTION, "PodEnded", "ended without giving a reason")
    return None


def _disruption(pod: Body) -> Loss | None:
    status = pod.get("status", {})
    leaving = "deletionTimestamp" in pod["metadata"]
    # The condition comes first, and is taken back if the deletion never follows.
    if leaving or status.get("phase") == "Failed":
        for condition in status.get("conditions", []):
            if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
                known = _DISRUPTIONS.get(condition.get("reason"), ("Evicted", "was evicted"))
                unhealthy = condition.get("reason") in _UNHEALTHY_NODE
                return Loss(Budget.PREEMPTION, *known, condition.get("message", ""), unhealthy)
            if condition["type"] == "TerminationTarget" and condition["status"] == "True":
                preempted = condition.get("reason") == "WorkloadEvictedDueToPreempted"
                reason = "Preempted" if preempted else "Evicted"
                summary = f"was {reason.lower()} by Kueue"
                return Loss(Budget.PREEMPTION, reason, summary, condition.get("message", ""))
    return group.VANISHED if leaving else None


def _is_probed(pod: Body) -> bool:
    trainers = (c for c in pod["spec"]["containers"] if c["name"] == names.TRAINER_CONTAINER)
    return any("livenessProbe" in trainer or "startupProbe" in trainer for trainer in trainers)


def _failed_init_container(pod: Body) -> Loss | None:
    sidecars = {c["name"] for c in pod["spec"].get("initContainers", []) if "restartPolicy" in c}
    for container in pod["status"].get("initContainerStatuses", []):
        ended = container["state"].get("terminated", {})
        if ended.get("exitCode") and container["name"] not in sidecars:
            summary = f"has an init container, {container['name']}, that exited with code"
            summary += f" {ended['exitCode']}"
            detail = _termination_message(pod, ended)
            return Loss(Budget.CONTROLLER, "InitContainerFailed", summary, detail)
    return None


def _termination_message(pod: Body, ended: Body) -> str:
    """A termination message is often the end of the log, in which nobody has masked anything."""
    message = str(ended.get("message", "")).strip()
    if message and secret_sources.are_used(pod["spec"]):
        last_line = message.rpartition("\n")[2]
        message = last_line if _AGENT_MESSAGE.match(last_line) else _WITHHELD
    return redaction.printable(redaction.without_credentials(_KEY.sub("***", message)))


def _of_trainer_exit(ended: Body, message: str, final: bool) -> Loss:
    code, last_line = ended["exitCode"], message.rpartition("\n")[2]
    if ended.get("reason") in ("ContainerStatusUnknown", "Unknown"):  # as after a reboot
        return Loss(Budget.PREEMPTION, "ContainerLost", "lost its container", message)
    match = _CANNOT_EXECUTE.search(ended.get("message", ""))
    if ended.get("reason") == "StartError" and match:
        if match["program"] == "python3":
            summary = "cannot start: the image has no python3 on its PATH (3.10 or newer is needed)"
            return Loss(None, "PythonNotFound", summary, message)
        summary = f"cannot start: the trainer's command {match['program']} cannot be executed"
        return Loss(None, "WrapperFailed", summary, message)
    if code == pod_layout.EXIT_UNSUPPORTED:
        return Loss(None, "UnsupportedImage", f"cannot start: {last_line}", message)
    if code == pod_layout.EXIT_WEDGED:
        summary = f"cannot get rid of its workers: {last_line}"
        return Loss(Budget.WORKER, "WorkerUnkillable", summary, blames_node=True)
    if code == pod_layout.EXIT_ORDERED:  # only a restore of etcd makes a job count on it again
        return Loss(Budget.PREEMPTION, "ContainerLost", "had already been told to exit")
    if code in _SHELL_CANNOT_EXECUTE:
        summary = f"cannot start: the trainer's command found no python3 to run: {last_line}"
        return Loss(None, "WrapperFailed", summary, message)
    if code == 0:  # an agent exits with 0 only when it is told that the job has succeeded
        summary = 'exited at once: the trainer\'s command must run its arguments, as exec "$@" does'
        return Loss(None, "WrapperFailed", summary)
    if code == 128 + signal.SIGTERM:
        return dataclasses.replace(group.TERMINATED, provisional=not final)
    summary = f"lost its agent, which exited with code {code}"
    return Loss(Budget.WORKER, Reason.AGENT_EXITED, summary, message, provisional=not final)
