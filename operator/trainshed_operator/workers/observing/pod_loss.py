"""Why a pod is of no further use, and whose fault that is."""

import dataclasses
import re
import signal
from collections.abc import Mapping
from typing import Any

from trainshed.protocol import gpus
from trainshed.protocol import job as pod_layout
from trainshed_operator.api import names
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import Loss
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.workers.observing import side_containers, termination_messages

Body = Mapping[str, Any]

# The kubelet's three wordings for a pod over a storage limit of its own.
_OWN_STORAGE_LIMIT = re.compile(
    "exceeds the total limit of containers|exceeded its local ephemeral storage limit"
    "|Usage of EmptyDir volume .* exceeds the limit"
)
_CANNOT_EXECUTE = re.compile(r'exec: "(?P<program>[^"]*)"')
_SHELL_CANNOT_EXECUTE = (126, 127)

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
OOM_KILLED = Loss(
    Budget.WORKER,
    Reason.OOM_KILLED,
    "ran out of memory (OOMKilled)",
    container=names.TRAINER_CONTAINER,
    exit_code=128 + signal.SIGKILL,
)


def find(pod: Body, trainer_exit: Body | None) -> Loss | None:
    status = pod.get("status", {})
    reason, message = status.get("reason", ""), status.get("message", "")
    if trainer_exit and trainer_exit.get("reason") == "OOMKilled":
        return OOM_KILLED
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
    if status.get("phase") == "Failed" and (failed := side_containers.failed_init_container(pod)):
        return failed
    if trainer_exit:
        final = status.get("phase") in ("Failed", "Succeeded")
        if final and trainer_exit["exitCode"] == 128 + signal.SIGTERM and _is_probed(pod):
            summary = "was sent SIGTERM, probably because its liveness or startup probe failed"
            return Loss(Budget.WORKER, "ProbeFailed", summary)
        output = termination_messages.read(pod["spec"], trainer_exit)
        return _of_trainer_exit(trainer_exit, output, final)
    if status.get("phase") in ("Failed", "Succeeded"):
        return Loss(Budget.PREEMPTION, "PodEnded", "ended without giving a reason")
    return side_containers.dead_sidecar(pod)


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
    if code in (gpus.EXIT_BROKEN, gpus.EXIT_UNSUITED) and gpus.TROUBLE in last_line:
        reason = Reason.GPU_UNUSABLE if code == gpus.EXIT_BROKEN else Reason.GPU_UNSUITED
        summary = last_line[last_line.index(gpus.TROUBLE) :]
        return Loss(Budget.CONTROLLER, reason, summary, blames_node=True)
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
