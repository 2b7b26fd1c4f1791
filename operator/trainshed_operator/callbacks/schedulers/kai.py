"""The KAI scheduler: a PodGroup of our own, since its grouper would make gangs of one pod."""

from collections.abc import Mapping

from trainshed_operator.callbacks.schedulers import base
from trainshed_operator.callbacks.schedulers.base import GangNeeds, Manifest, SchedulerCallback

_QUEUE = "kai.scheduler/queue"
_DEFAULT_QUEUE = "default-queue"
_GROUP = "pod-group-name"


class KaiCallback(SchedulerCallback):
    name = "kai"
    title = "KAI"
    api_group = "scheduling.run.ai"
    versions = ("v2alpha2",)
    group_annotation = _GROUP  # before 0.15, its grouper overwrites this whatever the pod says

    def terms(self) -> Mapping[str, str]:
        return {"queue": self.setting(_QUEUE) or _DEFAULT_QUEUE}

    def conflict(self) -> str | None:
        return self.own_group(_GROUP)

    def pod_metadata(self, slot: int | None) -> Mapping[str, Mapping[str, str]]:
        return {
            "labels": {_QUEUE: self.terms()["queue"]},
            "annotations": {_GROUP: self.group_name(), "kai.scheduler/skip-podgrouper": "true"},
        }

    def group_spec(self, needs: GangNeeds) -> Manifest:
        return {"minMember": self.min_pods, **self.terms(), **needs.priority}

    def explain(self, group: Manifest | None) -> str | None:
        if conditions := base.look_up(group, "status", "schedulingConditions"):
            return base.because(f"waiting in KAI's queue {self.terms()['queue']}", conditions[-1])
        return None
