"""From a pod as the API server shows it to the controller's observation of it."""

import dataclasses
import datetime
import re
from collections.abc import Mapping
from typing import Any

from trainshed_operator.api import names
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import Pod, Stage
from trainshed_operator.controller.core.pulls import PULL_FAILURES, PULLING
from trainshed_operator.workers.manifests import own_limits, pod_manifest
from trainshed_operator.workers.observing import needs, pod_loss, side_containers

Body = Mapping[str, Any]

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
# The kubelet's Events for a pod that it has failed to set up. Other warnings may hold nothing up.
_SETUP_FAILURES = (
    "FailedMount",
    "FailedAttachVolume",
    "FailedMapVolume",
    "FailedCreatePodSandBox",
    "FailedCreatePodContainer",
    "FailedPrepareDynamicResources",
    "NetworkNotReady",
)
_ABOUT_PREEMPTION = re.compile(" preemption:| no new claims| still not schedulable")
_GROUP = re.compile("([^,=]+)=([a-z0-9-]+)(?:,|$)")

_STOCK_SCHEDULER = "default-scheduler"


def observe(body: Body) -> Pod:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    containers = {c["name"]: c.get("state", {}) for c in status.get("containerStatuses", [])}
    trainer = containers.pop(names.TRAINER_CONTAINER, {})
    stage = _stage(spec, status, trainer)
    since = trainer.get("running", {}).get("startedAt") or metadata["creationTimestamp"]
    slot = metadata.get("labels", {}).get(names.SLOT_LABEL, "")
    deleted_by = metadata.get("deletionTimestamp")
    # The trainer may be running beside a sidecar that has never started.
    stuck_on = _stuck_on(status) if stage in (Stage.STARTING, Stage.RUNNING) else None
    obstacle = _obstacle(spec, status) if stage < Stage.RUNNING or stuck_on else None
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        stage=stage,
        since=datetime.datetime.fromisoformat(since),
        slot=int(slot) if slot.isdigit() else None,
        node=spec.get("nodeName"),
        ip=status.get("podIP"),
        port=_agent_port(spec),
        obstacle=obstacle,
        stuck_on=stuck_on,
        gated=bool(spec.get("schedulingGates")),
        activity=_activity(spec, status) if stage is Stage.STARTING else _awaited_scheduler(spec),
        needs=needs.of_pod(spec),
        short_of=needs.short_of(obstacle or ""),
        loss=pod_loss.find(body, trainer.get("terminated")),
        deleted_by=datetime.datetime.fromisoformat(deleted_by) if deleted_by else None,
        has_running_sidecar=any("terminated" not in state for state in containers.values()),
        has_native_sidecar=bool(side_containers.native_sidecars(spec)),
        suspect=next(side_containers.crashing_sidecars(body, least_crashes=2), None),
        told_to_end=spec.get("activeDeadlineSeconds") == 1,
        groups=groups(metadata),
        imposed_limits=own_limits.imposed(body),
        finalizers=tuple(metadata.get("finalizers", ())),
        secret=volumes.get(pod_manifest.KEY_VOLUME, {}).get("secret", {}).get("secretName"),
        config_map=volumes.get(pod_manifest.JOB_VOLUME, {}).get("configMap", {}).get("name"),
    )


def groups(metadata: Body) -> tuple[tuple[str, str], ...]:
    """Each scheduler callback that a pod was made under, with the name of its group there."""
    return tuple(_GROUP.findall(metadata.get("annotations", {}).get(names.GROUPS_ANNOTATION, "")))


def gone(pod: Pod) -> Pod:
    """What is known of a pod that no longer exists."""
    loss = pod.loss if pod.is_lost else group.VANISHED
    return dataclasses.replace(pod, stage=Stage.ENDED, loss=loss, deleted_by=pod.since)


def needs_events(pod: Pod) -> bool:
    """Only they show a volume that cannot be mounted, or a new pull after one that failed."""
    is_silent = pod.stage is Stage.STARTING and not (pod.obstacle or pod.activity)
    return not pod.loss and (is_silent or pod.stuck_on in PULL_FAILURES)


def with_latest_event(pod: Pod, event: Body) -> Pod:
    reason = event.get("reason")
    if not needs_events(pod):
        return pod
    if reason == "Pulling":
        return dataclasses.replace(pod, activity=PULLING)
    if event.get("type") == "Warning" and not pod.obstacle:
        stuck_on = reason if reason in _SETUP_FAILURES else None
        return dataclasses.replace(pod, obstacle=_explain(event), stuck_on=stuck_on)
    return pod


def _stage(spec: Body, status: Body, trainer: Body) -> Stage:
    if status.get("phase") in ("Succeeded", "Failed"):
        return Stage.ENDED
    if "terminated" in trainer:
        return Stage.LINGERING
    if "running" in trainer and status.get("podIP"):
        return Stage.RUNNING
    return Stage.STARTING if spec.get("nodeName") else Stage.UNSCHEDULED


def _agent_port(spec: Body) -> int:
    for container in spec["containers"]:
        for port in container.get("ports", []):
            if port.get("name") == names.AGENT_PORT_NAME:
                return int(port["containerPort"])
    return 0


def _awaited_scheduler(spec: Body) -> str | None:
    """A scheduler that does not exist leaves no message at all."""
    name = spec.get("schedulerName", _STOCK_SCHEDULER)
    if spec.get("nodeName") or spec.get("schedulingGates") or name == _STOCK_SCHEDULER:
        return None
    return f"has not been looked at by its scheduler, {name}"


def _obstacle(spec: Body, status: Body) -> str | None:
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            if condition.get("reason") == "SchedulingGated" and not spec.get("schedulingGates"):
                return None  # it stays until the scheduler has looked
            # The scheduler's second sentence onwards is about preemption, and says nothing new.
            message = condition.get("message") or condition.get("reason", "")
            return _ABOUT_PREEMPTION.split(str(message))[0]
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason", _ORDINARY_WAITS[0]) not in _ORDINARY_WAITS:
            return f"container {container['name']}: {_explain(waiting)}"
    return None


def _stuck_on(status: Body) -> str | None:
    """Why a container has never run. Restarts of a native sidecar are judged by their number."""
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        reason: str | None = container.get("state", {}).get("waiting", {}).get("reason")
        if reason and reason not in _ORDINARY_WAITS and not container.get("lastState"):
            return reason
    return None


def _activity(spec: Body, status: Body) -> str | None:
    sidecars = side_containers.native_sidecars(spec)
    running = [
        container
        for container in status.get("initContainerStatuses", [])
        if "running" in container["state"]
        and not (container["name"] in sidecars and container.get("started"))
    ]
    return f"is running init container {running[-1]['name']}" if running else None


def _explain(source: Body) -> str:
    return ": ".join(filter(None, (source.get("reason"), source.get("message"))))
