"""Init containers and sidecars that have failed. One that exits with 0 has done its work."""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any

from trainshed_operator.api import names
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core.observation import Loss
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.workers.observing import termination_messages

Body = Mapping[str, Any]

# The kubelet restarts a native sidecar, so it is given up only after this many crashes, the last
# of which came this soon after its start.
FATAL_CRASHES = 3
_SHORT_RUN = datetime.timedelta(minutes=1)


def native_sidecars(spec: Body) -> dict[str, Body]:
    containers = spec.get("initContainers", ())
    return {c["name"]: c for c in containers if c.get("restartPolicy") == "Always"}


def failed_init_container(pod: Body) -> Loss | None:
    sidecars = native_sidecars(pod["spec"])
    for container in pod["status"].get("initContainerStatuses", ()):
        name, ended = container["name"], container["state"].get("terminated", {})
        if ended.get("exitCode") and name not in sidecars:
            return Loss(
                Budget.CONTROLLER,
                Reason.INIT_CONTAINER_FAILED,
                f"has an init container, {name}, that {_describe(ended)}",
                # Only init containers have run, so it cannot have seen the others' Secrets.
                termination_messages.read({**pod["spec"], "containers": []}, ended),
                container=name,
                exit_code=ended["exitCode"],
            )
    return None


def dead_sidecar(pod: Body) -> Loss | None:
    for container in pod.get("status", {}).get("containerStatuses", ()):
        ended = container.get("state", {}).get("terminated", {})
        if ended.get("exitCode") and container["name"] != names.TRAINER_CONTAINER:
            return _of_sidecar(pod, container["name"], ended, _describe(ended))
    return next(crashing_sidecars(pod, FATAL_CRASHES), None)


def crashing_sidecars(pod: Body, least_crashes: int) -> Iterator[Loss]:
    """The native ones that are down now."""
    status, sidecars = pod.get("status", {}), native_sidecars(pod["spec"])
    for container in status.get("initContainerStatuses", ()):
        name, state = container["name"], container["state"]
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        crashes = container.get("restartCount", 0) + 1
        if name not in sidecars or "running" in state or not ended or crashes < least_crashes:
            continue
        # The kubelet ends one that never passes its probe, and starts nothing that comes after it.
        holds_the_pod = status.get("phase") == "Pending" and "startupProbe" in sidecars[name]
        if holds_the_pod or (ended["exitCode"] and _was_short(ended)):
            how = f"has ended {crashes} times, and last {_describe(ended)}"
            yield _of_sidecar(pod, name, ended, how)


def _of_sidecar(pod: Body, name: str, ended: Body, how: str) -> Loss:
    return Loss(
        Budget.WORKER,
        Reason.SIDECAR_FAILED,
        f"has a sidecar, {name}, that {how}",
        termination_messages.read(pod["spec"], ended),
        container=name,
        exit_code=ended["exitCode"] or None,
    )


def _describe(ended: Body) -> str:
    if ended.get("reason") == Reason.OOM_KILLED:
        return "ran out of memory (OOMKilled)"
    if ended.get("reason") == "StartError":
        return "could not be started"
    return f"exited with code {ended['exitCode']}"


def _was_short(ended: Body) -> bool:
    times = ended.get("startedAt"), ended.get("finishedAt")
    if ended.get("reason") == "StartError" or not all(times):
        return True
    started, finished = (datetime.datetime.fromisoformat(str(time)) for time in times)
    return finished - started < _SHORT_RUN
