"""Volcano: a PodGroup in one of its queues."""

from collections.abc import Mapping

from trainshed_operator.callbacks.schedulers import base
from trainshed_operator.callbacks.schedulers.base import GangNeeds, Manifest, SchedulerCallback

QUEUE = "scheduling.volcano.sh/queue-name"
_GROUP = "scheduling.k8s.io/group-name"


class VolcanoCallback(SchedulerCallback):
    name = "volcano"
    title = "Volcano"
    api_group = "scheduling.volcano.sh"
    versions = ("v1beta1",)
    group_annotation = _GROUP
    checks_group = True  # before 1.12

    def terms(self) -> Mapping[str, str]:
        # Left out if unset: Volcano's webhook may then choose the namespace's queue.
        return {"queue": queue} if (queue := self.setting(QUEUE)) else {}

    def conflict(self) -> str | None:
        return self.own_group(_GROUP)

    def pod_metadata(self, slot: int | None) -> Mapping[str, Mapping[str, str]]:
        return {"annotations": {_GROUP: self.group_name()}}

    def group_spec(self, needs: GangNeeds) -> Manifest:
        return {
            "minMember": self.min_pods,
            "minResources": needs.resources,
            **self.terms(),
            **needs.priority,
        }

    def explain(self, group: Manifest | None) -> str | None:
        if not group or not base.look_up(group, "status", "phase"):
            return f"Volcano has not looked at PodGroup {self.group_name()} yet"
        if group["status"]["phase"] == "Running":  # its conditions are then of an earlier wait
            return None
        waiting = f"waiting in Volcano's queue {group['spec'].get('queue', 'default')}"
        return base.because(waiting, base.condition(group, "Unschedulable"))
