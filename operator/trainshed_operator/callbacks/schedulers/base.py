"""What a queue or a gang scheduler needs of a job's pods, and what its own object says of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from trainshed_operator.api.job import TrainJob
from trainshed_operator.callbacks.interfaces import OperatorCallback
from trainshed_operator.controller.core import scaling_policy
from trainshed_operator.controller.core.verdict import Verdict

Manifest = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class GangNeeds:
    """Of the least pods that the job can train with, as the API server has completed them."""

    resources: Mapping[str, str]
    priority_class: str | None

    @property
    def priority(self) -> Mapping[str, str]:
        """For the schedulers that rank a gang by its group's class, not by its pods'."""
        return {"priorityClassName": self.priority_class} if self.priority_class else {}


class SchedulerCallback(OperatorCallback):
    """These hooks only describe. They run on the operator's event loop, and it makes the calls."""

    name: ClassVar[str]
    title: ClassVar[str]  # for messages

    # The object that stands for a group of pods.
    api_group: ClassVar[str]
    versions: ClassVar[tuple[str, ...]]  # the preferred first
    kind: ClassVar[str] = "PodGroup"
    plural: ClassVar[str] = "podgroups"

    # The annotation by which a pod names that object, if it does.
    group_annotation: ClassVar[str | None] = None
    # Its webhook refuses a pod that names an object which does not exist, even in a dry run.
    checks_group: ClassVar[bool] = False

    # It deletes pods beyond the group's size, so each of those needs a group to itself.
    exact_count: ClassVar[bool] = False
    # Its finalizer on pods, if it makes the group's object itself and deletes the pods with it.
    finalizer: ClassVar[str | None] = None

    def is_asked_for(self, gang_scheduler: str) -> bool:
        """`gang_scheduler` is the callback's name that the job's schedulerName stands for."""
        return gang_scheduler == self.name

    def terms(self) -> Mapping[str, str]:
        """What the group is queued under. If that or its size changes, a new group queues."""
        return {}

    def conflict(self) -> str | None:
        """What the job asks for that cannot be served, and how to fix that."""
        return None

    def group_name(self) -> str:
        """It outlives the pods, so that a job that was preempted keeps its place."""
        return f"{self.job.child_prefix}-{self.job.status.controller.pods.revision}"

    def pod_metadata(self, slot: int | None) -> Mapping[str, Mapping[str, str]]:
        """The `labels` and `annotations` that make a pod a member."""
        raise NotImplementedError

    def lone_metadata(self, group_name: str) -> Mapping[str, Mapping[str, str]]:
        """With `exact_count`, those that make a pod the only member of a group."""
        raise NotImplementedError

    def takes_lone_pods(self) -> bool:
        """Whether such a pod would be of any use to the others."""
        return self.exact_count

    def group_metadata(self) -> Manifest:
        """With `finalizer`, what to add to the object that it has made."""
        return {}

    def final_status(self, group: Manifest, now: str) -> Manifest | None:
        """With `finalizer`, what tells it how the job has ended. None if it knows."""
        return None

    def check_pod(self, pod: Manifest) -> str | None:
        """Why a pod, as admission has changed it in a dry run, would not be held."""
        return None

    def group_spec(self, needs: GangNeeds) -> Manifest | None:
        """The spec of the object to create before the pods, if any."""
        return None

    def explain(self, group: Manifest | None) -> str | None:
        """Why it keeps the pods waiting. None if it does not, or if the pods say it themselves."""
        return None

    def verdict(self, group: Manifest) -> Verdict:
        return Verdict()

    def is_spent(self, group: Manifest) -> bool:
        """Whether the object will admit no more pods, and must make way for a new one."""
        return False

    @property
    def bounds(self) -> scaling_policy.Bounds:
        config = self.job.spec.scaling_config
        return scaling_policy.bounds(config, config.workers_per_pod or 1)

    @property
    def min_pods(self) -> int:
        return self.bounds.least

    def setting(self, key: str) -> str | None:
        """A label or an annotation of the TrainJob or, failing that, of its pod template."""
        template = self.job.spec.pod_template
        places = (
            self.job.labels,
            self.job.annotations,
            look_up(template, "metadata", "labels"),
            look_up(template, "metadata", "annotations"),
        )
        values = (look_up(place, key) for place in places)
        return next((value for value in values if value and isinstance(value, str)), None)

    def own_group(self, key: str) -> str | None:
        """The conflict of a job that names a group itself."""
        if not self.setting(key):
            return None
        return f"the operator makes {self.title}'s {self.kind} itself: remove {key}"


def scheduler_name(job: TrainJob) -> str:
    name = look_up(job.spec.pod_template, "spec", "schedulerName")
    return name if name and isinstance(name, str) else "default-scheduler"


def look_up(document: Any, *path: str) -> Any:
    """None where the path ends early: a pod template may have any shape."""
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def condition(group: Manifest, kind: str, status: str = "True") -> Manifest | None:
    conditions = look_up(group, "status", "conditions") or []
    return next((c for c in conditions if (c.get("type"), c.get("status")) == (kind, status)), None)


def because(clause: str, source: Manifest | None) -> str:
    why = source and (source.get("message") or source.get("reason"))
    return f"{clause}: {why}" if why else clause
